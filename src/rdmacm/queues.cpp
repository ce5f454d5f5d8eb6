#include "rdmacm/queues.hpp"

namespace verbena::rdmacm {
namespace {

// rdma_get_send_comp and rdma_get_recv_comp expect a channel for each queue, and the id as the queue's context.
Status provide_cq(Id& id, ibv_cq*& cq, ibv_comp_channel*& channel, std::uint32_t entries) {
  if (entries == 0) return {};
  const auto size = static_cast<int>(entries);
  if (cq != nullptr) return cq->cqe < size ? outcome_of("ibv_resize_cq", ibv_resize_cq(cq, size)) : Status{};
  if (channel == nullptr) channel = ibv_create_comp_channel(id.verbs);
  VERBENA_TRY(outcome_of("ibv_create_comp_channel", channel));
  cq = ibv_create_cq(id.verbs, size, static_cast<rdma_cm_id*>(&id), channel, 0);
  VERBENA_TRY(outcome_of("ibv_create_cq", cq));
  return {};
}

// The program may have passed the CQ on to other ids' QPs. Destroying it then fails, and it stays theirs.
void release_cq(ibv_cq*& cq, ibv_comp_channel*& channel) {
  if ((cq == nullptr || ibv_destroy_cq(cq) == 0) && channel != nullptr) ibv_destroy_comp_channel(channel);
  cq = nullptr;
  channel = nullptr;
}

void release_unused_cqs(Id& id) {
  if (id.qp != nullptr) return;
  release_cq(id.send_cq, id.send_cq_channel);
  if (id.srq == nullptr || id.qp_type != IBV_QPT_XRC_RECV) release_cq(id.recv_cq, id.recv_cq_channel);
}

// These two serve the attributes of a QP and of an SRQ, which have the same fields under different mask bits.
template <class Attributes>
Status choose_pd(Id& id, Attributes& attributes, std::uint32_t pd_bit) {
  if ((attributes.comp_mask & pd_bit) == 0 || attributes.pd == nullptr) attributes.pd = id.pd;
  attributes.comp_mask |= pd_bit;
  if (attributes.pd->context != id.verbs)
    return Error{EINVAL, "the PD belongs to another context than id->verbs; allocate it from id->verbs"};
  return {};
}

template <class Attributes>
Status choose_xrcd(Id& id, Attributes& attributes, std::uint32_t xrcd_bit) {
  if ((attributes.comp_mask & xrcd_bit) != 0 && attributes.xrcd != nullptr) return {};
  VERBENA_TRY_LET(device, id.held_device());
  VERBENA_TRY_SET(attributes.xrcd, device->xrcd());
  attributes.comp_mask |= xrcd_bit;
  return {};
}

Status choose_cq(Id& id, ibv_cq*& chosen, ibv_cq*& own, ibv_comp_channel*& channel, std::uint32_t entries) {
  if (chosen != nullptr && own != nullptr && chosen != own) return Error{EINVAL, "the id has another CQ already"};
  if (chosen != nullptr) return {};
  VERBENA_TRY(provide_cq(id, own, channel, entries));
  chosen = own;
  return {};
}

Status modify_qp(ibv_qp* qp, ib_cm::QpAttributes attributes) {
  return outcome_of("ibv_modify_qp", ibv_modify_qp(qp, &attributes.values, attributes.mask));
}

// A device need not know of ECE.
Status ece_outcome_of(const char* verb, int code) { return outcome_of(verb, code == EOPNOTSUPP ? 0 : code); }

// Takes a new QP as far as it can go before there is a peer.
Status initialise_qp(Id& id, ibv_qp* qp) {
  VERBENA_TRY(negotiate_ece(id, qp));
  VERBENA_TRY_LET(attributes, id.qp_attributes(IBV_QPS_INIT));
  VERBENA_TRY(modify_qp(qp, attributes));
  if (id.qp_type != IBV_QPT_UD) return {};
  VERBENA_TRY(modify_qp(qp, {{.qp_state = IBV_QPS_RTR}, IBV_QP_STATE}));
  return modify_qp(qp, {{.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN});
}

Status build_qp(Id& id, ibv_qp_init_attr_ex& attributes) {
  VERBENA_TRY(choose_pd(id, attributes, IBV_QP_INIT_ATTR_PD));
  if (id.qp_type == IBV_QPT_XRC_RECV) {
    VERBENA_TRY(choose_xrcd(id, attributes, IBV_QP_INIT_ATTR_XRCD));
  } else if (attributes.srq == nullptr) {
    attributes.srq = id.srq;
  }
  VERBENA_TRY(choose_cq(id, attributes.send_cq, id.send_cq, id.send_cq_channel, attributes.cap.max_send_wr));
  VERBENA_TRY(choose_cq(id, attributes.recv_cq, id.recv_cq, id.recv_cq_channel, attributes.cap.max_recv_wr));
  VERBENA_TRY_LET(qp, outcome_of("ibv_create_qp_ex", ibv_create_qp_ex(id.verbs, &attributes)));
  if (const Status initialised = initialise_qp(id, qp); !initialised) {
    ibv_destroy_qp(qp);
    return initialised;
  }
  id.qp = qp;
  id.pd = attributes.pd;
  return {};
}

Status build_srq(Id& id, ibv_srq_init_attr_ex& attributes) {
  VERBENA_TRY(choose_pd(id, attributes, IBV_SRQ_INIT_ATTR_PD));
  if (attributes.srq_type == IBV_SRQT_XRC) {
    VERBENA_TRY(choose_xrcd(id, attributes, IBV_SRQ_INIT_ATTR_XRCD));
    if ((attributes.comp_mask & IBV_SRQ_INIT_ATTR_CQ) == 0) attributes.cq = nullptr;
    attributes.comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
    VERBENA_TRY(choose_cq(id, attributes.cq, id.recv_cq, id.recv_cq_channel, attributes.attr.max_wr));
  }
  VERBENA_TRY_SET(id.srq, outcome_of("ibv_create_srq_ex", ibv_create_srq_ex(id.verbs, &attributes)));
  return {};
}

// After a failure the program's attributes are as they were, and so name no queue that is gone.
template <class Attributes>
Status build(Id& id, Attributes& attributes, Status (*builder)(Id&, Attributes&)) {
  VERBENA_TRY(id.held_device());
  const Attributes before = attributes;
  const Status built = builder(id, attributes);
  if (built) return {};
  attributes = before;
  release_unused_cqs(id);
  return built;
}

// The extended attributes begin with the plain ones.
template <class Plain, class Extended>
Status through_extended(Id& id, Plain& plain, Extended extended, Status (*create)(Id&, Extended&)) {
  std::memcpy(&extended, &plain, offsetof(Extended, comp_mask));
  VERBENA_TRY(create(id, extended));
  std::memcpy(&plain, &extended, offsetof(Extended, comp_mask));
  return {};
}

}  // namespace

Status create_qp(Id& id, ibv_qp_init_attr_ex& attributes) {
  if (id.qp != nullptr) return Error{EINVAL, "the id has a QP already"};
  return build(id, attributes, build_qp);
}

Status create_qp(Id& id, ibv_pd* pd, ibv_qp_init_attr& attributes) {
  return through_extended(id, attributes, ibv_qp_init_attr_ex{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd}, create_qp);
}

// As in rdma-core, the id forgets a QP or SRQ that the verb refuses to destroy.
Status destroy_qp(Id& id) {
  if (id.qp == nullptr) return Error{EINVAL, "the id has no QP, and rdma-core would crash; test id->qp first"};
  if (id.is_inherited()) return {};
  VERBENA_TRY(outcome_of("ibv_destroy_qp", ibv_destroy_qp(std::exchange(id.qp, nullptr))));
  release_unused_cqs(id);
  return {};
}

Status create_srq(Id& id, ibv_srq_init_attr_ex& attributes) {
  if ((attributes.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0) return Error{EINVAL, "comp_mask does not name srq_type"};
  return build(id, attributes, build_srq);
}

Status create_srq(Id& id, ibv_pd* pd, ibv_srq_init_attr& attributes) {
  const ibv_srq_init_attr_ex extended{.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                                      .srq_type = id.qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
                                      .pd = pd};
  return through_extended(id, attributes, extended, create_srq);
}

Status destroy_srq(Id& id) {
  if (id.srq == nullptr) return Error{EINVAL, "the id has no SRQ, and rdma-core would crash; test id->srq first"};
  if (id.is_inherited()) return {};
  VERBENA_TRY(outcome_of("ibv_destroy_srq", ibv_destroy_srq(std::exchange(id.srq, nullptr))));
  release_unused_cqs(id);
  return {};
}

// INIT comes again because the access rights depend on what the peer has asked for.
Status move_qp_to_rts(Id& id, const rdma_conn_param* accepted) {
  if (id.qp == nullptr) return {};
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    VERBENA_TRY_LET(attributes, id.qp_attributes(state));
    if (accepted != nullptr) override_depths(attributes, accepted->responder_resources, accepted->initiator_depth);
    VERBENA_TRY(modify_qp(id.qp, attributes));
  }
  return {};
}

Status move_qp_to_error(Id& id) {
  return id.qp != nullptr ? modify_qp(id.qp, {{.qp_state = IBV_QPS_ERR}, IBV_QP_STATE}) : Status{};
}

Status negotiate_ece(Id& id, ibv_qp* qp) {
  VERBENA_TRY_LET(theirs, id.remote_ece());
  ibv_ece ours{};
  VERBENA_TRY(ece_outcome_of("ibv_query_ece", ibv_query_ece(qp, &ours)));
  if (theirs.vendor_id != 0) {
    ours.options = theirs.vendor_id == ours.vendor_id ? theirs.options : 0;
    VERBENA_TRY(ece_outcome_of("ibv_set_ece", ibv_set_ece(qp, &ours)));
    VERBENA_TRY(ece_outcome_of("ibv_query_ece", ibv_query_ece(qp, &ours)));
  }
  return id.set_local_ece(ours);
}

}  // namespace verbena::rdmacm
