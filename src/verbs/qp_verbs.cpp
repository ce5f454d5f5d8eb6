// Queue pairs.
#include "config/identity.hpp"
#include "device/queue_pair.hpp"
#include "verbs/boundary.hpp"
#include "verbs/request_builder.hpp"

namespace verbena::verbs {
namespace {

using device::QueuePair;

Result<ibv_qp*> make_qp(device::Context& context, ibv_qp_init_attr_ex& attr) {
  const bool has_builder = (attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  if (has_builder)
    VERBENA_TRY(
        check_send_operations(number_in(attr.qp_type), attr.send_ops_flags, context.device().limits().has_atomics()));
  VERBENA_TRY_LET(qp, context.make<QueuePair>(attr));
  if (has_builder) install_request_builder(*qp, attr.send_ops_flags);
  return &qp->qp_base;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attr) {
  return pointer_or_null("ibv_create_qp_ex", [&] { return make_qp(device::Context::of(context), *attr); });
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* attr) {
  return pointer_or_null("ibv_open_qp", [&]() -> Result<ibv_qp*> {
    VERBENA_TRY(check_given(attr, "qp_open_attr"));
    VERBENA_TRY_LET(qp, device::Context::of(context).make<QueuePair>(*attr));
    return &qp->qp_base;
  });
}

[[gnu::flatten]] int post_send(ibv_qp* handle, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  QueuePair& qp = *QueuePair::of(handle);
  return post_list("ibv_post_send", qp, wr, bad_wr, [&] { return qp.post_send(wr, device::Posting::chain); });
}

int post_recv(ibv_qp* handle, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  QueuePair& qp = *QueuePair::of(handle);
  return post_list("ibv_post_recv", qp, wr, bad_wr, [&] { return qp.post_receive(wr); });
}

int bind_mw(ibv_qp* handle, ibv_mw* window, ibv_mw_bind* bind) {
  QueuePair& qp = *QueuePair::of(handle);
  ibv_send_wr request{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info};
  ibv_send_wr* wr = &request;
  return posted_or_errno("ibv_bind_mw", qp, [&] { return qp.post_send(wr, device::Posting::type_1_bind); });
}

// Calls `body` with the QP and an argument that must not be null.
template <class Argument, class Body>
int with_qp(const char* call, ibv_qp* handle, Argument* argument, const char* name, Body body) {
  return zero_or_errno(call, [&]() -> Status {
    VERBENA_TRY_LET(qp, usable(QueuePair::of(handle), "qp"));
    VERBENA_TRY(check_given(argument, name));
    return body(*qp, *argument);
  });
}

Status check_takes_multicast(const QueuePair& qp) {
  if (qp.type() != IBV_QPT_UD) return Error{EINVAL, "only a UD QP can be in a multicast group"};
  return {};
}

}  // namespace

void install_qp_operations(verbs_context& operations) {
  operations.create_qp_ex = create_qp_ex;
  operations.open_qp = open_qp;
  operations.context.ops.post_send = post_send;
  operations.context.ops.post_recv = post_recv;
  operations.context.ops.bind_mw = bind_mw;
}

VERBENA_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  return pointer_or_null("ibv_create_qp", [&]() -> Result<ibv_qp*> {
    VERBENA_TRY_LET(domain, usable(static_cast<device::ProtectionDomain*>(pd), "pd"));
    VERBENA_TRY(check_given(attr, "qp_init_attr"));
    ibv_qp_init_attr_ex extended{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    std::memcpy(&extended, attr, offsetof(ibv_qp_init_attr_ex, comp_mask));
    VERBENA_TRY_LET(qp, make_qp(domain->owner(), extended));
    attr->cap = extended.cap;
    return qp;
  });
}

VERBENA_EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* handle) {
  QueuePair* qp = QueuePair::of(handle);
  return is_live("ibv_qp_to_qp_ex", qp, "the QP") && qp->extension() ? qp : nullptr;
}

VERBENA_EXPORT int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attr, int mask) {
  return with_qp("ibv_modify_qp", handle, attr, "attr",
                 [&](QueuePair& qp, const ibv_qp_attr& asked) { return qp.modify(asked, mask); });
}

VERBENA_EXPORT int ibv_query_qp(ibv_qp* handle, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init_attr) {
  return with_qp("ibv_query_qp", handle, attr, "attr", [&](QueuePair& qp, ibv_qp_attr& answer) -> Status {
    VERBENA_TRY(check_given(init_attr, "init_attr"));
    qp.query(answer, *init_attr);
    if ((mask & IBV_QP_STATE) != 0) handle->state = answer.qp_state;
    return {};
  });
}

VERBENA_EXPORT int ibv_destroy_qp(ibv_qp* qp) { return destroy("ibv_destroy_qp", QueuePair::of(qp)); }

// Only the last eight bytes of a message are sure to land after the others.
VERBENA_EXPORT int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*opcode*/, std::uint32_t /*flags*/) {
  return 0;
}

VERBENA_EXPORT int ibv_attach_mcast(ibv_qp* handle, const ibv_gid* gid, std::uint16_t lid) {
  return with_qp("ibv_attach_mcast", handle, gid, "gid", [&](QueuePair& qp, const ibv_gid& group) -> Status {
    VERBENA_TRY(qp.owner().check_present());
    VERBENA_TRY(check_takes_multicast(qp));
    return qp.device().multicast_groups().attach(IpAddress::from_bytes(group.raw), lid, qp.send_context());
  });
}

VERBENA_EXPORT int ibv_detach_mcast(ibv_qp* handle, const ibv_gid* gid, std::uint16_t lid) {
  return with_qp("ibv_detach_mcast", handle, gid, "gid", [&](QueuePair& qp, const ibv_gid& group) -> Status {
    VERBENA_TRY(check_takes_multicast(qp));
    return qp.device().multicast_groups().detach(IpAddress::from_bytes(group.raw), lid, qp.number());
  });
}

// The device has no ECE options, so it accepts an offer with none of them set.
VERBENA_EXPORT int ibv_query_ece(ibv_qp* handle, ibv_ece* ece) {
  return with_qp("ibv_query_ece", handle, ece, "ece", [](QueuePair&, ibv_ece& answer) {
    answer = {.vendor_id = config::kVendorId};
    return Status{};
  });
}

VERBENA_EXPORT int ibv_set_ece(ibv_qp* handle, ibv_ece* ece) {
  return with_qp("ibv_set_ece", handle, ece, "ece", [](QueuePair&, ibv_ece& offer) -> Status {
    if (offer.vendor_id == 0) return Error{EOPNOTSUPP, "the peer has offered no ECE"};
    if (offer.comp_mask != 0) return Error{EINVAL, "comp_mask is {x}, but must be 0", offer.comp_mask};
    if (offer.vendor_id != config::kVendorId)
      return Error{EINVAL, "vendor_id {x} is not the device's", offer.vendor_id};
    offer.options = 0;
    return {};
  });
}

}  // namespace verbena::verbs
