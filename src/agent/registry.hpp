#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "agent/address_watch.hpp"
#include "agent/gateway.hpp"
#include "agent/group_table.hpp"
#include "agent/lease_table.hpp"
#include "agent/member.hpp"
#include "agent/outboxes.hpp"
#include "agent/router.hpp"
#include "agent/teardown_retries.hpp"
#include "fabric/rendezvous.hpp"

namespace verbena::agent {

// The state of a fabric: its processes and what they hold.
class Registry final : private Router::Destinations, private Gateway::Inside {
 public:
  struct Response {
    fabric::protocol::Message message = fabric::protocol::Answer{};
    int file = -1;
  };

  static Result<std::unique_ptr<Registry>> create(os::EventLoop& loop, const config::Settings& settings,
                                                  std::function<void()> on_departure);

  const fabric::GidTable& addresses() const { return addresses_.table(); }
  bool is_empty() const { return members_.empty(); }
  bool is_sending() const { return gateway_ && gateway_->is_sending(); }
  Member* find(shm::ProcessId id) const;
  // The slots that were held when this agent started, and whose holders it has yet to serve.
  const std::set<std::uint32_t>& inherited_slots() const { return inherited_slots_; }

  // Returns the process's end of its event socket.
  Result<os::Fd> join(shm::ProcessId id, os::Fd process_file);
  // Starts to carry a ready member's datagrams and notices, and to watch for its death.
  void activate(Member& member);
  // Forgets a member that never became ready. It may be alive, and come again.
  void dismiss(Member& member);

  // Starts to take packets, and to send those of processes that died unseen. Not before the declarations are in.
  void resume_service();

  // Before the agent leaves. A process that is stopped, and has not reported to this agent, keeps the port.
  void release_udp_port() const;

  // A request; or a declaration, if the member is not ready.
  Response serve(Member& member, fabric::ReceivedMessage& request);

  // Empty unless it is a request from outside the fabric.
  std::optional<Response> serve_admin(const fabric::protocol::Message& request);

 private:
  Registry(os::EventLoop& loop, config::Settings settings, fabric::SlotProbe slots, std::function<void()> on_departure);

  Response serve(Member& member, const fabric::protocol::OpenProcessFile& request);
  Response serve(Member& member, const fabric::protocol::UnshareFile& request);
  Response serve(Member& member, const fabric::protocol::OpenSharedFile& request);
  Response serve(Member& member, const fabric::protocol::EnterGroup& request);
  Response serve(Member& member, const fabric::protocol::LeaveGroup& request);
  Response serve(Member& member, const fabric::protocol::ListGroup& request);
  Response serve(Member& member, const fabric::protocol::Bind& request);
  Response serve(Member& member, const fabric::protocol::Listen& request);
  Response serve(Member& member, const fabric::protocol::Release& request);
  Response serve(Member& member, const fabric::protocol::WatchPeer& replayed);
  Response serve(Member& member, const fabric::GidTable& replayed);
  Response serve(Member& member, const fabric::protocol::OpenUdpSocket& request);
  Response share_udp_port(Member& member);
  void open_gateway();
  void reopen_udp_port(os::Fd handle);
  void unassign_dead();
  Response respond(const LeaseTable::Outcome& outcome) const;

  Response grant_outbox(const Member& member);
  void poll_slots();
  // Sends what the slot's dead holders left unsent, and announces their deaths unless that is the caller's job.
  void flush_outboxes(std::uint32_t slot, shm::ProcessId announced = {});
  void repeat_teardown_messages();
  void announce_death(shm::ProcessId process);
  void keep_notice(std::uint32_t slot, const fabric::protocol::Message& notice);

  Member* holder_of(std::uint32_t slot) const;
  bool is_awaited(std::uint32_t slot) const;  // Its holder lives, but has not made its declarations to this agent.
  bool lives(shm::ProcessId process) const;
  void on_events_ready(Member& member);
  void route(const fabric::ReceivedMessage& received);
  void set_router_timer();
  void on_death(Member& member);
  // Call between receiving a message and acting on it, for its sender may know of a death that the agent does not.
  void reap_dead_members(const Member* except);
  std::unique_ptr<Member> remove(Member& member);
  void broadcast(const fabric::protocol::Message& notice);
  void advance_multicast_epoch();
  void share_outages_with(Member& newcomer);
  void set_outages(shm::Outages outages);

  bool owns(const IpAddress& address) const override { return addresses().index_of(address).has_value(); }
  bool deliver(std::uint32_t slot, const fabric::ManagementDatagram& datagram) override;
  bool is_over_wire(const IpAddress& peer) const override { return gateway_ && (settings_.forces_roce || !owns(peer)); }
  void transmit(const fabric::ManagementDatagram& datagram) override { gateway_->send(datagram); }

  void on_packets_read() override { reap_dead_members(nullptr); }
  void on_arrival(const fabric::ManagementDatagram& datagram) override;
  int pass_on(const fabric::protocol::Forwarded& forwarded, std::span<const std::byte> packet) override;
  void report_drop(const Error& error) override;

  os::EventLoop& loop_;
  const config::Settings settings_;
  const fabric::SlotProbe slots_;
  const std::function<void()> on_departure_;
  std::map<std::uint32_t, std::unique_ptr<Member>> members_;  // By slot.
  std::set<std::uint32_t> inherited_slots_;
  std::map<std::uint32_t, std::vector<fabric::protocol::Message>> kept_notices_;  // For those, until they join.
  std::unique_ptr<os::Timer> poll_timer_;
  Outboxes outboxes_;
  bool has_unread_outboxes_ = false;
  TeardownRetries retries_;
  std::unique_ptr<os::Timer> retry_timer_;
  AddressWatch addresses_;
  shm::Outages outages_;
  bool has_changed_outages_ = false;
  GroupTable groups_;
  LeaseTable leases_;
  Router router_{leases_, *this};
  std::unique_ptr<os::Timer> router_timer_;
  std::optional<os::Instant> router_deadline_;  // That the timer is set to.
  std::unique_ptr<SharedPort> udp_port_;        // Null until a process asks for it, or declares it.
  std::unique_ptr<Gateway> gateway_;            // Null in a host-only fabric.
};

}  // namespace verbena::agent
