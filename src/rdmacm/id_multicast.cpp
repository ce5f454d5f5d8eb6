#include "cm/terms.hpp"
#include "rdmacm/id.hpp"

namespace verbena::rdmacm {
namespace {

constexpr std::uint32_t kMulticastQp = 0xff'ffff;
constexpr int kNotSupported = 524;  // The kernel's ENOTSUPP, which libc has no name for.

}  // namespace

Status Id::join(const SocketAddress& group, bool send_only, void* join_context) {
  VERBENA_TRY_HOLD(lock_in({Phase::bound, Phase::address_resolved},
                           "an id joins a group after it is bound or has resolved an address"));
  if (verbs == nullptr) return Error{EINVAL, "an id that is bound to a wildcard has no device to join a group on"};
  if (!is_datagram()) return Error{EINVAL, "only a UD id can join a group, and this one has QP type {}", qp_type};
  if (!group.address.is_multicast()) return Error{EINVAL, "{} is no multicast address", group.address};
  if (group.family == AF_INET6 && !group.address.is_ipv4()) {
    return Error{kNotSupported, "{} is an IPv6 group, which the RDMA CM does not join", group.address};
  }
  if (group.address.is_ipv4() != source_.address.is_ipv4()) {
    return Error{EINVAL, "group {} cannot be joined from {}, which is of another family", group.address,
                 source_.address};
  }
  if (std::ranges::count(memberships_, group.address, &Membership::group) != 0) {
    return Error{EADDRINUSE, "the id is in group {} already", group.address};
  }
  const ib_cm::Path path{.local = cm::gid_of(source_.address),
                         .remote = cm::gid_of(group.address),
                         .traffic_class = options_.type_of_service};
  VERBENA_TRY_LET(vector, cm::address_vector(path, runtime_.adapter()));
  auto joined = std::make_unique<Event>(RDMA_CM_EVENT_MULTICAST_JOIN);
  joined->param.ud = {.private_data = join_context, .ah_attr = vector, .qp_num = kMulticastQp, .qkey = RDMA_UDP_QKEY};
  joined->attaches_qp = !send_only;
  memberships_.push_back({group.address, vector.dlid});
  post(std::move(joined));
  return {};
}

Status Id::attach_qp(const ibv_ah_attr& group) {
  if (qp == nullptr) return {};
  VERBENA_TRY(outcome_of("ibv_attach_mcast", ibv_attach_mcast(qp, &group.grh.dgid, group.dlid)));
  {
    VERBENA_TRY_HOLD(lock());
    const auto membership = std::ranges::find(memberships_, cm::address_of(group.grh.dgid), &Membership::group);
    if (membership != memberships_.end()) {
      membership->attached = true;
      return {};
    }
  }
  return detach_qp({cm::address_of(group.grh.dgid), group.dlid, true});  // Another thread has left meanwhile.
}

Status Id::leave(const SocketAddress& group) {
  Membership left;
  {
    VERBENA_TRY_LET(access, lock());
    const auto membership = std::ranges::find(memberships_, group.address, &Membership::group);
    if (membership == memberships_.end()) return Error{EADDRNOTAVAIL, "the id is not in group {}", group.address};
    left = *membership;
    memberships_.erase(membership);
    drop_events(access, [&group](const Event& queued) {
      return queued.event == RDMA_CM_EVENT_MULTICAST_JOIN &&
             cm::address_of(queued.param.ud.ah_attr.grh.dgid) == group.address;
    });
  }
  return detach_qp(left);
}

Status Id::detach_qp_from_groups() {
  std::vector<Membership> memberships;
  {
    VERBENA_TRY_HOLD(lock());
    memberships = memberships_;
    for (Membership& membership : memberships_) membership.attached = false;
  }
  for (const Membership& membership : memberships) VERBENA_TRY(detach_qp(membership));
  return {};
}

Status Id::detach_qp(const Membership& membership) {
  if (!membership.attached || qp == nullptr) return {};
  const ibv_gid gid = cm::gid_of(membership.group);
  return outcome_of("ibv_detach_mcast", ibv_detach_mcast(qp, &gid, membership.lid));
}

}  // namespace verbena::rdmacm
