// The calls that rdma-core has added since version 44, for programs that were built against it. The headers that
// Verbena is built with may or may not declare them, so they have other names here.
#include "rdmacm/boundary.hpp"

using namespace verbena;
using namespace verbena::rdmacm;

#define VERBENA_LATER_CALL(version, name, parameters)          \
  asm(".symver later_" #name ", " #name "@@RDMACM_" #version); \
  VERBENA_EXPORT int later_##name parameters

namespace {

int refuse_repoll(const char* call) {
  refuse(call, Error{ENOSYS, "rsockets can be waited for only with rpoll and rselect"});
  return -1;
}

}  // namespace

VERBENA_LATER_CALL(1.4, rdma_write_cm_event, (rdma_cm_id * id, std::uint32_t event, int status, std::uint64_t arg)) {
  return with_id("rdma_write_cm_event", id, [&](Id& self) -> Status {
    if (event != kUserEvent) return Error{EINVAL, "event is {}, but must be RDMA_CM_EVENT_USER", event};
    return self.post_later_event(kUserEvent, status, arg);
  });
}

VERBENA_LATER_CALL(1.4, rdma_resolve_addrinfo,
                   (rdma_cm_id * id, const char* node, const char* service, const rdma_addrinfo* hints)) {
  return with_id_until_event("rdma_resolve_addrinfo", id, [&](Id& self) -> Status {
    if (self.resolved_addresses) return Error{EBUSY, "rdma_query_addrinfo has not taken the last result"};
    rdma_addrinfo asked = hints != nullptr ? *hints : rdma_addrinfo{};
    if ((asked.ai_flags & kRaiSa) != 0) return Error{EOPNOTSUPP, "there is no subnet administrator"};
    asked.ai_flags &= ~kRaiDns;
    rdma_addrinfo* found = nullptr;
    if (rdma_getaddrinfo(node, service, hints != nullptr ? &asked : nullptr, &found) != 0) {
      return Error{EADDRNOTAVAIL, "the node and the service cannot be resolved"};
    }
    self.resolved_addresses.reset(found);
    return self.post_later_event(kAddressesResolvedEvent, 0, 0);
  });
}

VERBENA_LATER_CALL(1.4, rdma_query_addrinfo, (rdma_cm_id * id, rdma_addrinfo** info)) {
  return with_id("rdma_query_addrinfo", id, [&](Id& self) -> Status {
    VERBENA_TRY(check_given(info, "the place for the addresses"));
    if (!self.resolved_addresses) return Error{ENOENT, "rdma_resolve_addrinfo has left no result"};
    *info = self.resolved_addresses.release();
    return {};
  });
}

VERBENA_LATER_CALL(1.5, repoll_create, ()) { return refuse_repoll("repoll_create"); }
VERBENA_LATER_CALL(1.5, repoll_ctl, ()) { return refuse_repoll("repoll_ctl"); }
VERBENA_LATER_CALL(1.5, repoll_wait, ()) { return refuse_repoll("repoll_wait"); }
