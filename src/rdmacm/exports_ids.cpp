// Ids, their addresses, their queues and their connections.
#include <rdma/rdma_verbs.h>

#include "base/enum_value.hpp"
#include "rdmacm/boundary.hpp"
#include "rdmacm/queues.hpp"

using namespace verbena;
using namespace verbena::rdmacm;

namespace {

template <class Body>
auto with_address(const sockaddr* address, Body body) {
  return [=](Id& id) -> Status {
    VERBENA_TRY_LET(parsed, CmAddress::from(address));
    return body(id, parsed);
  };
}

template <class Attributes, class Body>
auto with_attributes(Attributes* attributes, Body body) {
  return [=](Id& id) -> Status {
    VERBENA_TRY(check_given(attributes, "the attributes"));
    return body(id, *attributes);
  };
}

int reject(const char* call, rdma_cm_id* id, ib_cm::RejectReason reason, const void* data, std::uint8_t size) {
  return with_id(call, id, [&](Id& self) { return self.reject(reason, bytes_at(data, size)); });
}

Status check_join(const rdma_cm_join_mc_attr_ex& join) {
  constexpr std::uint32_t kNeeded = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
  if ((join.comp_mask & ~kNeeded) != 0) return Error{EOPNOTSUPP, "comp_mask {x} has unknown bits", join.comp_mask};
  if (join.comp_mask != kNeeded) return Error{EINVAL, "comp_mask must name both the address and the join flags"};
  if (join.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) return Error{EINVAL, "{} is no way to join", join.join_flags};
  return {};
}

Status check_own_qp(const Id& id, const ibv_ece* ece) {
  VERBENA_TRY(check_given(ece, "ece"));
  if (id.qp != nullptr) return Error{EINVAL, "the id has a QP, whose ECE options the RDMA CM negotiates itself"};
  return {};
}

__be16 port_of(const char* call, rdma_cm_id* id, sockaddr* (*end_of)(rdma_cm_id*)) {
  __be16 port = 0;
  with_id(call, id, [&](Id&) -> Status {
    if (const auto address = CmAddress::from(end_of(id))) port = big_endian16(address->port);
    return {};
  });
  return port;
}

}  // namespace

VERBENA_EXPORT ibv_context** rdma_get_devices(int* num_devices) {
  ibv_context** list = pointer_or_null(__func__, []() -> Result<ibv_context**> {
    VERBENA_TRY_LET(runtime, Runtime::get());
    return runtime->list_devices();
  });
  int count = 0;
  while (list != nullptr && list[count] != nullptr) ++count;
  if (num_devices != nullptr) *num_devices = count;
  return list;
}

VERBENA_EXPORT void verbena_close_devices() { Runtime::leave_fabric(); }

VERBENA_EXPORT void rdma_free_devices(ibv_context** list) {
  zero_or_errno(__func__, [&]() -> Status {
    VERBENA_TRY(check_given(list, "the list"));
    Runtime::free_list(list);
    return {};
  });
}

VERBENA_EXPORT int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space ps) {
  return zero_or_minus_one(__func__, [&]() -> Status {
    VERBENA_TRY(check_given(id, "the place for the id"));
    VERBENA_TRY_LET(created, Id::create(static_cast<Channel*>(channel), context, ps, qp_type_of(ps)));
    *id = created;
    return {};
  });
}

VERBENA_EXPORT int rdma_destroy_id(rdma_cm_id* id) { return with_id(__func__, id, std::mem_fn(&Id::destroy)); }

VERBENA_EXPORT int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return with_id(__func__, id, with_address(addr, std::mem_fn(&Id::bind)));
}

// Resolving sends no packet, so it cannot time out.
VERBENA_EXPORT int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int /*timeout_ms*/) {
  const auto resolve = [=](Id& self, const CmAddress& peer) -> Status {
    if (src_addr == nullptr) return self.resolve_address(std::nullopt, peer);
    VERBENA_TRY_LET(source, CmAddress::from(src_addr));
    return self.resolve_address(source, peer);
  };
  return with_id_until_event(__func__, id, with_address(dst_addr, resolve));
}

VERBENA_EXPORT int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  return with_id_until_event(__func__, id, [=](Id& self) -> Status {
    if (timeout_ms == 0) return Error{EINVAL, "timeout_ms is 0, which Linux refuses here"};
    return self.resolve_route();
  });
}

VERBENA_EXPORT __be16 rdma_get_src_port(rdma_cm_id* id) { return port_of(__func__, id, rdma_get_local_addr); }
VERBENA_EXPORT __be16 rdma_get_dst_port(rdma_cm_id* id) { return port_of(__func__, id, rdma_get_peer_addr); }

VERBENA_EXPORT int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const auto create = [pd](Id& self, ibv_qp_init_attr& attributes) { return create_qp(self, pd, attributes); };
  return with_id(__func__, id, with_attributes(qp_init_attr, create));
}

VERBENA_EXPORT int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  const auto create = [](Id& self, ibv_qp_init_attr_ex& attributes) { return create_qp(self, attributes); };
  return with_id(__func__, id, with_attributes(qp_init_attr, create));
}

VERBENA_EXPORT void rdma_destroy_qp(rdma_cm_id* id) { with_id(__func__, id, destroy_qp); }

VERBENA_EXPORT int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  const auto create = [pd](Id& self, ibv_srq_init_attr& attributes) { return create_srq(self, pd, attributes); };
  return with_id(__func__, id, with_attributes(attr, create));
}

VERBENA_EXPORT int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  const auto create = [](Id& self, ibv_srq_init_attr_ex& attributes) { return create_srq(self, attributes); };
  return with_id(__func__, id, with_attributes(attr, create));
}

VERBENA_EXPORT void rdma_destroy_srq(rdma_cm_id* id) { with_id(__func__, id, destroy_srq); }

VERBENA_EXPORT int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return with_id(__func__, id, with_attributes(qp_attr, [&](Id& self, ibv_qp_attr& values) -> Status {
                   VERBENA_TRY(check_given(qp_attr_mask, "the place for the mask"));
                   const std::uint32_t state = number_in(values.qp_state);
                   if (state > IBV_QPS_ERR) return Error{EINVAL, "{} is no state of a QP", state};
                   VERBENA_TRY_LET(attributes, self.qp_attributes(values.qp_state));
                   values = attributes.values;
                   *qp_attr_mask = attributes.mask;
                   return {};
                 }));
}

VERBENA_EXPORT int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  return with_id_until_event(__func__, id, [&](Id& self) { return self.connect(conn_param); });
}

VERBENA_EXPORT int rdma_establish(rdma_cm_id* id) { return with_id(__func__, id, std::mem_fn(&Id::establish)); }

VERBENA_EXPORT int rdma_listen(rdma_cm_id* id, int backlog) {
  return with_id(__func__, id, [&](Id& self) { return self.listen(backlog); });
}

VERBENA_EXPORT int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const auto accept = [&](Id& self) { return self.accept(conn_param); };
  if (id == nullptr || id->qp_type != IBV_QPT_UD) return with_id_until_event(__func__, id, accept);
  return with_id(__func__, id, [&](Id& self) -> Status {  // For UD no event follows.
    const bool synchronous = self.is_synchronous();
    VERBENA_TRY(accept(self));
    if (synchronous) self.acknowledge_last_event();
    return {};
  });
}

VERBENA_EXPORT int rdma_reject(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
  return reject(__func__, id, ib_cm::RejectReason::consumer, private_data, private_data_len);
}

VERBENA_EXPORT int rdma_reject_ece(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
  return reject(__func__, id, ib_cm::RejectReason::vendor_option_not_supported, private_data, private_data_len);
}

VERBENA_EXPORT int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return with_id(__func__, id, [&](Id& self) { return self.notify(event); });
}

VERBENA_EXPORT int rdma_disconnect(rdma_cm_id* id) {
  bool waits = false;
  const int outcome = with_id(__func__, id, [&](Id& self) -> Status {
    const bool synchronous = self.is_synchronous();
    VERBENA_TRY_LET(event_follows, self.disconnect());
    waits = synchronous && event_follows;
    if (synchronous && !event_follows) {
      report(MessageName{"would-hang"}.with("rdma_disconnect"), Error{0, "rdma_disconnect would never return on Linux"},
             Error{0, "on a synchronous id it waits for an event, and an id with no connection gets none"});
    }
    return {};
  });
  return waits ? await_outcome(id) : outcome;
}

VERBENA_EXPORT int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  const auto join = [=](Id& self, const CmAddress& group) { return self.join(group, false, context); };
  return with_id_until_event(__func__, id, with_address(addr, join));
}

VERBENA_EXPORT int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context) {
  const auto join = [=](Id& self, const rdma_cm_join_mc_attr_ex& attributes) -> Status {
    VERBENA_TRY(check_join(attributes));
    VERBENA_TRY_LET(group, CmAddress::from(attributes.addr));
    return self.join(group, attributes.join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
  };
  return with_id_until_event(__func__, id, with_attributes(mc_join_attr, join));
}

VERBENA_EXPORT int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  return with_id(__func__, id, with_address(addr, std::mem_fn(&Id::leave)));
}

VERBENA_EXPORT int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  return with_id(__func__, id, [&](Id& self) -> Status {
    VERBENA_TRY(check_own_qp(self, ece));
    if (ece->vendor_id == 0 || ece->comp_mask != 0) return Error{EINVAL, "ece needs a vendor_id, and a comp_mask of 0"};
    return self.set_local_ece(*ece);
  });
}

VERBENA_EXPORT int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  return with_id(__func__, id, [&](Id& self) -> Status {
    VERBENA_TRY(check_own_qp(self, ece));
    VERBENA_TRY_LET(remote, self.remote_ece());
    *ece = remote;
    return {};
  });
}
