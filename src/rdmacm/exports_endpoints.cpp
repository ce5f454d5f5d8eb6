// rdma_getaddrinfo and rdma_create_ep, which make a synchronous id from a name.
#include <rdma/rdma_verbs.h>

#include <cstdlib>

#include "base/saved_errno.hpp"
#include "rdmacm/boundary.hpp"
#include "rdmacm/queues.hpp"
#include "rdmacm/resolver.hpp"

using namespace verbena;
using namespace verbena::rdmacm;

namespace {

constexpr int kResolveMilliseconds = 2000;

using AddressInfo = std::unique_ptr<rdma_addrinfo, decltype([](rdma_addrinfo* info) { rdma_freeaddrinfo(info); })>;

// Programs put blocks of their own into an rdma_addrinfo for rdma_freeaddrinfo to free, so these come from malloc.
template <class T>
T* duplicate(const T* original, std::size_t size) {
  void* copy = std::malloc(size);
  if (copy == nullptr) throw std::bad_alloc{};
  return static_cast<T*>(std::memcpy(copy, original, size));
}

void copy_if_unset(sockaddr*& address, socklen_t& size, const sockaddr* original, socklen_t original_size) {
  if (address != nullptr || original == nullptr || original_size == 0) return;
  address = duplicate(original, original_size);
  size = original_size;
}

Status fill_in(rdma_addrinfo& info, const ResolvedName& found, const rdma_addrinfo& hints) {
  if (info.ai_qp_type == 0) info.ai_qp_type = found.is_datagram ? IBV_QPT_UD : IBV_QPT_RC;
  if (info.ai_port_space == 0) info.ai_port_space = found.is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
  VERBENA_TRY_LET(address, CmAddress::from(&found.address.any));
  constexpr int kNumericGid = RAI_FAMILY | RAI_NUMERICHOST;
  if (hints.ai_family == AF_IB && (hints.ai_flags & kNumericGid) == kNumericGid) {
    address.family = AF_IB;
    address.service_prefix = wire::rdma_cm_service_id(static_cast<std::uint16_t>(info.ai_port_space), 0);
    address.service_mask = RDMA_IB_IP_PS_MASK | (address.port != 0 ? RDMA_IB_IP_PORT_MASK : 0);
  }
  sockaddr_storage storage;
  address.store(storage);
  const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
  copy_if_unset(passive ? info.ai_src_addr : info.ai_dst_addr, passive ? info.ai_src_len : info.ai_dst_len,
                reinterpret_cast<const sockaddr*>(&storage), address.size());
  info.ai_family = address.family;
  info.ai_flags &= RAI_PASSIVE;
  return {};
}

Result<rdma_addrinfo*> describe(const std::optional<ResolvedName>& found, const rdma_addrinfo& hints) {
  const rdma_addrinfo start{hints.ai_flags, hints.ai_family, hints.ai_qp_type, hints.ai_port_space};
  AddressInfo info{duplicate(&start, sizeof start)};
  if (found) {
    VERBENA_TRY(fill_in(*info, *found, hints));
  } else {
    copy_if_unset(info->ai_dst_addr, info->ai_dst_len, hints.ai_dst_addr, hints.ai_dst_len);
  }
  copy_if_unset(info->ai_src_addr, info->ai_src_len, hints.ai_src_addr, hints.ai_src_len);
  return info.release();
}

Error no_service_records(const char* node, const char* service, const rdma_addrinfo& hints) {
  if (node != nullptr || (hints.ai_flags & kRaiDns) != 0)
    return Error{EOPNOTSUPP, "RAI_SA takes no node and no RAI_DNS"};
  if (service == nullptr) return Error{EINVAL, "RAI_SA needs a service"};
  return Error{ENOENT, "there is no subnet administrator"};
}

// Checks that `length` is that of the address's family. Null for a length of 0.
Result<sockaddr*> of_length(sockaddr* address, socklen_t length) {
  if (length == 0) return nullptr;
  VERBENA_TRY_LET(parsed, CmAddress::from(address));
  if (length == parsed.size()) return address;
  return Error{EINVAL, "an address of family {} has {} bytes, not {}", parsed.family, parsed.size(), length};
}

struct Ends {
  sockaddr* source = nullptr;
  sockaddr* destination = nullptr;
};

Result<Ends> ends_of(const rdma_addrinfo& info) {
  VERBENA_TRY_LET(source, of_length(info.ai_src_addr, info.ai_src_len));
  if ((info.ai_flags & RAI_PASSIVE) != 0) return Ends{source};
  VERBENA_TRY_LET(destination, of_length(info.ai_dst_addr, info.ai_dst_len));
  return Ends{source, destination};
}

int prepare_passive(Id& id, const Ends& ends, ibv_pd* pd, const ibv_qp_init_attr* attributes) {
  if (rdma_bind_addr(&id, ends.source) != 0) return -1;
  if (pd != nullptr) id.pd = pd;
  if (attributes != nullptr) {
    id.qp_for_requests = *attributes;
    id.qp_for_requests->qp_type = id.qp_type;
  }
  return 0;
}

int prepare_active(Id& id, const Ends& ends, const rdma_addrinfo& info, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  if (rdma_resolve_addr(&id, ends.source, ends.destination, kResolveMilliseconds) != 0) return -1;
  if (info.ai_route_len == 0) {
    if (rdma_resolve_route(&id, kResolveMilliseconds) != 0) return -1;
  } else if (rdma_set_option(&id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, info.ai_route, info.ai_route_len) != 0 ||
             await_outcome(&id) != 0) {
    return -1;
  }
  if (attributes == nullptr) return 0;
  attributes->qp_type = id.qp_type;
  return rdma_create_qp(&id, pd, attributes);
}

}  // namespace

VERBENA_EXPORT int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                                    rdma_addrinfo** res) {
  const os::NoCancellation no_cancellation;
  const rdma_addrinfo wanted = hints != nullptr ? *hints : rdma_addrinfo{};
  if ((wanted.ai_flags & kRaiSa) != 0) {
    refuse(__func__, no_service_records(node, service, wanted));
    return -1;
  }
  std::optional<ResolvedName> found;
  if (node != nullptr || service != nullptr) {
    if (const int failure = resolve_name(node, service, hints, found)) return failure;
  }
  return zero_or_minus_one(__func__, [&]() -> Status {
    VERBENA_TRY(check_given(res, "the place for the result"));
    if (!found && hints == nullptr) return Error{EINVAL, "there is no node, no service and no hint"};
    VERBENA_TRY_LET(info, describe(found, wanted));
    *res = info;
    return {};
  });
}

VERBENA_EXPORT void rdma_freeaddrinfo(rdma_addrinfo* res) {
  while (res != nullptr) {
    for (void* block : std::initializer_list<void*>{res->ai_src_addr, res->ai_dst_addr, res->ai_src_canonname,
                                                    res->ai_dst_canonname, res->ai_route, res->ai_connect}) {
      std::free(block);
    }
    std::free(std::exchange(res, res->ai_next));
  }
}

VERBENA_EXPORT int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const os::NoCancellation no_cancellation;  // It never waits: resolving posts its events at once.
  Ends ends;
  Id* created = pointer_or_null(__func__, [&]() -> Result<Id*> {
    VERBENA_TRY(check_given(id, "the place for the id"));
    VERBENA_TRY(check_given(res, "the address information"));
    VERBENA_TRY_SET(ends, ends_of(*res));
    const ib_cm::Bytes prefix = bytes_at(res->ai_connect, res->ai_connect_len);
    std::vector connect_prefix(prefix.begin(), prefix.end());
    VERBENA_TRY_LET(made, Id::create(nullptr, nullptr, static_cast<rdma_port_space>(res->ai_port_space),
                                     static_cast<ibv_qp_type>(res->ai_qp_type)));
    made->connect_prefix = std::move(connect_prefix);
    return made;
  });
  if (created == nullptr) return -1;
  const bool passive = (res->ai_flags & RAI_PASSIVE) != 0;
  if ((passive ? prepare_passive(*created, ends, pd, qp_init_attr)
               : prepare_active(*created, ends, *res, pd, qp_init_attr)) == 0) {
    *id = created;
    return 0;
  }
  const SavedErrno saved_errno;
  rdma_destroy_ep(created);
  return -1;
}

VERBENA_EXPORT void rdma_destroy_ep(rdma_cm_id* id) {
  with_id(__func__, id, [](Id& self) -> Status {
    if (self.qp != nullptr) rdma_destroy_qp(&self);
    if (self.srq != nullptr) rdma_destroy_srq(&self);
    return self.destroy();
  });
}
