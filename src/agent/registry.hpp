// The state of a fabric: its processes and what they hold. It serves their requests, routes their datagrams, and cleans
// up after their deaths.
#pragma once

#include "agent/address_tables.hpp"
#include "agent/admin.hpp"
#include "agent/announcer.hpp"
#include "agent/group_table.hpp"
#include "agent/outboxes.hpp"
#include "agent/router.hpp"

namespace verbena::agent {

class Registry final : private Router::Destinations {
 public:
  // `on_departure` is called whenever a member is removed.
  static Result<std::unique_ptr<Registry>> create(os::EventLoop& loop, const config::Settings& settings,
                                                  const fabric::Rendezvous& rendezvous,
                                                  std::function<void()> on_departure);

  const fabric::GidTable& addresses(std::uint64_t network = 0) const { return addresses_.of(network); }
  bool is_empty() const { return members_.by_slot.empty(); }
  bool is_sending() const { return gateway_ && gateway_->is_sending(); }
  Member* find(shm::ProcessId id) const { return members_.find(id); }
  const std::set<std::uint32_t>& inherited_slots() const { return recovery_.inherited_slots(); }

  // Returns the process's end of its event channel.
  Result<os::Fd> join(shm::ProcessId id, os::Fd process_file);
  // Starts to pass a ready member's datagrams and notices, and to watch for its death.
  void activate(Member& member);
  // Forgets a member without taking it for dead. One that never became ready may join again.
  std::unique_ptr<Member> remove(Member& member);

  // Once the replays are in: starts to take packets, and to send for processes that died while no agent ran.
  void resume_service();
  void end_service() const;

  // A request; or part of the replay, if the member is not ready.
  Response serve(Member& member, fabric::ReceivedMessage& request);
  std::optional<Response> serve_admin(const protocol::Message& request);  // Empty unless it is an admin request.

 private:
  Registry(os::EventLoop& loop, config::Settings settings, const fabric::Rendezvous& rendezvous,
           std::function<void()> on_departure);
  Status open();

  Response serve(Member& member, const protocol::OpenProcessFile& request);
  Response serve(Member& member, const protocol::UnshareFile& request);
  Response serve(Member& /*member*/, const protocol::OpenSharedFile& request) { return open_shared_file(request); }
  Response serve(Member& member, const protocol::EnterGroup& request);
  Response serve(Member& member, const protocol::LeaveGroup& request);
  Response serve(Member& member, const protocol::ListGroup& request);
  Response serve(Member& member, const protocol::Bind& request);
  Response serve(Member& member, const protocol::Listen& request);
  Response serve(Member& member, const protocol::Release& request);
  Response serve(Member& member, const protocol::WatchPeer& replayed);
  Response serve(Member& member, const fabric::GidTable& replayed);
  Response serve(Member& member, const protocol::OpenUdpSocket& request);
  Response serve(Member& member, const protocol::ReportAddresses& request);
  Response open_shared_file(const protocol::OpenSharedFile& request) const;
  Response respond(const LeaseTable::Outcome& outcome) const;

  void on_events_ready(Member& member);
  void route(const fabric::ReceivedMessage& received);
  void on_arrival(const ManagementDatagram& datagram);  // From the wire.
  void set_router_timer();
  void on_death(Member& member);
  void on_slot_freed(std::uint32_t slot, shm::ProcessId announced = {});
  // Call between receiving a message and acting on it, since its sender may know of a death that the agent does not.
  void reap_dead_members(const Member* except);
  void advance_multicast_epoch();

  bool owns(const IpAddress& address) const override { return settings_.is_shared() || addresses().index_of(address); }
  std::optional<std::uint64_t> network_with(const IpAddress& address, std::uint32_t sender_slot) const override {
    return addresses_.network_with(address, members_.holder_of(sender_slot));
  }
  bool deliver(std::uint32_t slot, const ManagementDatagram& datagram) override;
  bool is_over_wire(const IpAddress& peer) const override { return gateway_ && (settings_.forces_roce || !owns(peer)); }
  void transmit(const ManagementDatagram& datagram) override { gateway_->send(datagram); }

  os::EventLoop& loop_;
  const config::Settings settings_;
  const std::function<void()> on_departure_;
  MemberTable members_;
  Announcer announcer_{settings_};
  AddressTables addresses_{loop_, settings_, members_, [this] { announcer_.follow(addresses()); }};
  Recovery recovery_;
  Outboxes outboxes_{recovery_, [this](const ManagementDatagram& datagram) { route({datagram}); }};
  GroupTable groups_;
  LeaseTable leases_;
  Router router_{leases_, *this};
  std::unique_ptr<os::Timer> router_timer_;
  std::optional<os::Instant> router_deadline_;  // What that timer is set to.
  std::optional<Gateway> gateway_;              // Empty in a host-only fabric.
  Admin admin_{members_, leases_, gateway_};
};

}  // namespace verbena::agent
