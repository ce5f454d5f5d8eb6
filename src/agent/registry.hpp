#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "agent/address_watch.hpp"
#include "agent/group_table.hpp"
#include "agent/lease_table.hpp"
#include "agent/member.hpp"
#include "agent/router.hpp"
#include "fabric/rendezvous.hpp"

namespace verbena::agent {

// The state of a fabric: its processes and what they hold.
class Registry final : private Router::Destinations {
 public:
  struct Response {
    fabric::protocol::Message message = fabric::protocol::Answer{};
    int file = -1;
  };

  static Result<std::unique_ptr<Registry>> create(os::EventLoop& loop, const std::string& fabric,
                                                  std::function<void()> on_departure);

  const fabric::GidTable& addresses() const { return addresses_.table(); }
  bool is_empty() const { return members_.empty(); }
  Member* find(fabric::ProcessId id) const;
  // The slots that were held when this agent started, and whose holders it has yet to serve.
  const std::set<std::uint32_t>& inherited_slots() const { return inherited_slots_; }

  // Returns the process's end of its event socket.
  Result<os::Fd> join(fabric::ProcessId id, os::Fd process_file);
  // Starts to carry a ready member's datagrams and notices, and to watch for its death.
  void activate(Member& member);
  // Forgets a member that never became ready. It may be alive, and come again.
  void dismiss(Member& member);

  // A request; or a declaration, if the member is not ready.
  Response serve(Member& member, fabric::Parcel& request);

 private:
  Registry(os::EventLoop& loop, fabric::SlotProbe slots, std::function<void()> on_departure);

  Response serve(Member& member, const fabric::protocol::OpenProcessFile& request);
  Response serve(Member& member, const fabric::protocol::UnshareFile& request);
  Response serve(Member& member, const fabric::protocol::OpenSharedFile& request);
  Response serve(Member& member, const fabric::protocol::EnterGroup& request);
  Response serve(Member& member, const fabric::protocol::LeaveGroup& request);
  Response serve(Member& member, const fabric::protocol::ListGroup& request);
  Response serve(Member& member, const fabric::protocol::Bind& request);
  Response serve(Member& member, const fabric::protocol::Listen& request);
  Response serve(Member& member, const fabric::protocol::Release& request);
  Response serve(Member& member, const fabric::protocol::Acquaintance& declaration);
  Response serve(Member& member, const fabric::GidTable& declaration);
  Response respond(const LeaseTable::Outcome& outcome) const;

  Member* holder_of(std::uint32_t slot) const;
  bool is_awaited(std::uint32_t slot) const;  // Its holder lives, but has not made its declarations to this agent.
  void on_events_ready(Member& member);
  void carry(const fabric::Parcel& parcel);
  void route(const fabric::ManagementDatagram& datagram);
  void set_router_timer();
  void bury(Member& member);
  // Call between receiving a message and acting on it, for its sender may know of a death that the agent does not.
  void bury_the_dead(const Member* except);
  std::unique_ptr<Member> remove(Member& member);
  void broadcast(const fabric::protocol::Message& notice);
  void advance_multicast_epoch();

  bool owns(const IpAddress& address) const override { return addresses().index_of(address).has_value(); }
  bool deliver(std::uint32_t slot, const fabric::ManagementDatagram& datagram) override;

  os::EventLoop& loop_;
  const fabric::SlotProbe slots_;
  const std::function<void()> on_departure_;
  std::map<std::uint32_t, std::unique_ptr<Member>> members_;  // By slot.
  std::set<std::uint32_t> inherited_slots_;
  AddressWatch addresses_;
  GroupTable groups_;
  LeaseTable leases_;
  Router router_{leases_, *this};
  std::unique_ptr<os::Timer> router_timer_;
};

}  // namespace verbena::agent
