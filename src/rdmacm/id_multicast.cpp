#include "cm/qp_parameters.hpp"
#include "rdmacm/id.hpp"
#include "report/report.hpp"

namespace verbena::rdmacm {
namespace {

constexpr std::uint32_t kMulticastQp = 0xff'ffff;
constexpr int kNotSupported = 524;  // The kernel's ENOTSUPP, which libc has no name for.

}  // namespace

// An address that is no group's passes, and fails when a QP is attached to it.
Status Id::check_joinable(const CmAddress& group) const {
  if (device_ == nullptr) return Error{EINVAL, "an id that is bound to a wildcard has no device to join a group on"};
  if (!is_datagram()) return Error{EINVAL, "only a UD id can join a group, and this one has QP type {}", transport_};
  if (group.address.is_unspecified()) return Error{EINVAL, "{} is no multicast address", group.address};
  if (group.family != AF_INET && runtime_.is_on_ethernet()) {
    return Error{kNotSupported, "{} is not of AF_INET, and the RDMA CM joins no other group on Ethernet",
                 group.address};
  }
  return {};
}

Status Id::join(const CmAddress& group, bool send_only, void* join_context) {
  VERBENA_TRY_HOLD(lock_in({State::bound, State::address_resolved},
                           "an id joins a group after it is bound or has resolved an address"));
  VERBENA_TRY(check_joinable(group));
  const ib_cm::Path path{.local = cm::gid_of(source_.address), .remote = cm::gid_of(group.address)};
  VERBENA_TRY_LET(vector, cm::address_vector(path, runtime_.adapter()));
  auto joined = std::make_unique<Event>(RDMA_CM_EVENT_MULTICAST_JOIN);
  joined->param.ud = {.private_data = join_context, .ah_attr = vector, .qp_num = kMulticastQp, .qkey = RDMA_UDP_QKEY};
  joined->join = ++joins_;
  memberships_.push_back({group, joined->join, vector, send_only});
  has_given_qkey_ = true;
  post(std::move(joined));
  return {};
}

// A leave waits for the event that is being handled, so the membership is still there.
Status Id::attach_qp(std::uint64_t serial) {
  if (qp == nullptr) return {};
  Membership joined;
  {
    VERBENA_TRY_HOLD(lock());
    joined = *std::ranges::find(memberships_, serial, &Membership::serial);
  }
  if (joined.send_only) return {};
  VERBENA_TRY(outcome_of("ibv_attach_mcast", ibv_attach_mcast(qp, &joined.vector.grh.dgid, joined.vector.dlid)));
  VERBENA_TRY_HOLD(lock());
  // A QP is attached once however often its id joins, and the first leave detaches it.
  for (Membership& membership : memberships_)
    membership.is_attached |= membership.group.address == joined.group.address;
  return {};
}

Status Id::leave(const CmAddress& group) {
  Membership left;
  {
    VERBENA_TRY_LET(locked, lock());
    const auto latest = std::ranges::find(memberships_.rbegin(), memberships_.rend(), group, &Membership::group);
    if (latest == memberships_.rend()) {
      return Error{EADDRNOTAVAIL, "the id has not joined {} with port {}", group.address, group.port};
    }
    const std::uint64_t serial = latest->serial;
    await_join_event(locked, serial);
    const auto membership = std::ranges::find(memberships_, serial, &Membership::serial);
    if (membership == memberships_.end()) return {};  // Another thread has left meanwhile.
    left = *membership;
    memberships_.erase(membership);
    if (left.send_only || !left.is_attached) return {};
    for (Membership& other : memberships_) other.is_attached &= other.group.address != left.group.address;
  }
  if (qp != nullptr) ibv_detach_mcast(qp, &left.vector.grh.dgid, left.vector.dlid);
  return {};
}

// Drops the event of a join if it is still queued, and else waits until it is acknowledged.
void Id::await_join_event(cm::LockedManager& locked, std::uint64_t serial) {
  const std::size_t queued = queued_.size();
  drop_events(locked, [serial](const Event& each) { return each.join == serial; });
  if (queued_.size() != queued) return;
  if (synchronous_ && event != nullptr && static_cast<Event*>(event)->join == serial) {
    return report(
        Error{0, "rdma_leave_multicast would never return on Linux"},
        Error{0, "it waits for the join's event, which is in id->event; acknowledge that and clear the field"});
  }
  await(locked, "leaving a multicast group is waiting", [this, serial] {
    const auto membership = std::ranges::find(memberships_, serial, &Membership::serial);
    return membership != memberships_.end() && membership->is_unacknowledged ? 1 : 0;
  });
}

}  // namespace verbena::rdmacm
