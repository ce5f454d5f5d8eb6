// The multicast groups that an id has joined. It may join one several times, but its QP is attached only once, and
// the first leave detaches it.
#pragma once

#include "rdmacm/cm_address.hpp"
#include "rdmacm/id_events.hpp"

namespace verbena::rdmacm {

struct Membership {
  CmAddress group;
  std::uint64_t serial = 0;
  ibv_ah_attr vector{};
  bool send_only = false;
  bool is_attached = false;
  bool is_acknowledged = false;  // Its MULTICAST_JOIN event.
};

class Memberships {
 public:
  // Returns the event to post. An address that is not multicast passes, and fails when a QP is attached to it.
  Result<std::unique_ptr<Event>> join(const CmAddress& source, const CmAddress& group, bool send_only,
                                      const cm::Adapter& adapter) {
    constexpr std::uint32_t kMulticastQp = kMask24;
    constexpr int kNotSupported = 524;  // The kernel's ENOTSUPP, which libc has no name for.
    if (group.address.is_unspecified()) return Error{EINVAL, "{} is no multicast address", group.address};
    if (group.family != AF_INET && adapter.is_on_ethernet()) {
      return Error{kNotSupported, "{} is not of AF_INET, and the RDMA CM joins no other group on Ethernet",
                   group.address};
    }
    VERBENA_TRY_LET(vector, cm::address_vector({cm::gid_of(source.address), cm::gid_of(group.address)}, adapter));
    auto joined = std::make_unique<Event>(RDMA_CM_EVENT_MULTICAST_JOIN);
    joined->param.ud = {.ah_attr = vector, .qp_num = kMulticastQp, .qkey = RDMA_UDP_QKEY};
    joined->join = ++joins_;
    list_.push_back({group, joined->join, vector, send_only});
    return joined;
  }

  // Undoes the latest join of `group`. Gives the group's address vector if the QP is to be detached. `last_event` is
  // what a synchronous call has left in id->event.
  Result<std::optional<ibv_ah_attr>> leave(cm::LockedManager& locked, IdEvents& events, const CmAddress& group,
                                           const Event* last_event) {
    const auto latest = std::ranges::find(list_.rbegin(), list_.rend(), group, &Membership::group);
    if (latest == list_.rend()) {
      return Error{EADDRNOTAVAIL, "the id has not joined {} with port {}", group.address, group.port};
    }
    const std::uint64_t serial = latest->serial;
    if (last_event != nullptr && last_event->join == serial) {
      report(MessageName{"would-hang"}.with("rdma_leave_multicast"),
             Error{0, "rdma_leave_multicast would never return on Linux"},
             Error{0, "it waits for the join's event, which is in id->event; acknowledge that and clear the field"});
    } else if (!events.remove_join(serial)) {
      events.await(locked, "leaving a multicast group is waiting",
                   [&] { return find(serial) != list_.end() && !at(serial).is_acknowledged ? 1 : 0; });
    }
    if (find(serial) == list_.end()) return std::nullopt;  // Another thread has left meanwhile.
    const Membership left = at(serial);
    list_.erase(find(serial));
    if (left.send_only || !left.is_attached) return std::nullopt;
    set_attached(group, false);
    return left.vector;
  }

  Membership& at(std::uint64_t serial) { return *find(serial); }
  void set_attached(const CmAddress& group, bool is_attached) {
    for (Membership& membership : list_) {
      if (membership.group.address == group.address) membership.is_attached = is_attached;
    }
  }
  void on_acknowledged(const Event& event) {
    if (const auto found = find(event.join); found != list_.end()) found->is_acknowledged = true;
  }

 private:
  std::vector<Membership>::iterator find(std::uint64_t serial) {
    return std::ranges::find(list_, serial, &Membership::serial);
  }

  std::vector<Membership> list_;
  std::uint64_t joins_ = 0;
};

}  // namespace verbena::rdmacm
