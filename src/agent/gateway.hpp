// The agent's end of the wire, in a networked fabric. It owns the UDP port, is QP1, and passes on the packets that
// reach a socket other than their process's.
#pragma once

#include "agent/recovery.hpp"
#include "agent/shared_port.hpp"
#include "base/immovable.hpp"
#include "udp/receiver.hpp"
#include "udp/sender.hpp"

namespace verbena::agent {

class Gateway : Immovable {
 public:
  struct Handlers {
    std::function<void()> on_packets_read;  // Before any of them is acted on.
    std::function<void(const ManagementDatagram&)> on_arrival;
  };

  Gateway(const config::Settings& settings, os::EventLoop& loop, const MemberTable& members, const Recovery& recovery,
          Handlers handlers)
      : settings_(settings), loop_(loop), members_(members), recovery_(recovery), handlers_(std::move(handlers)) {}
  ~Gateway();
  Status open();

  // The port is opened when the first process asks for a share, or reopened from the handle that one replays.
  Response share_port(shm::ProcessId process, const fabric::GidTable& addresses);
  void reopen_port(os::Fd handle, const fabric::GidTable& addresses);
  Response socket_of(shm::ProcessId process, std::uint32_t address) const;
  void start_receiving();  // If the port is open. Harmless if it has started.
  void unassign_dead();
  // Before the agent leaves. A process that is stopped, and has not reported to this agent, keeps the port.
  void release_port() const;

  void send(const ManagementDatagram& datagram);  // In order. It may be lost.
  bool is_sending() const { return !send_queue_.empty() || sender_->next_due() != os::Instant::max(); }
  void take_forwarded(const protocol::Forwarded& forwarded, std::span<const std::byte> packet);  // From a process.
  shm::Counters::Copy counters();

 private:
  struct Route {
    IpAddress source;
    IpAddress destination;
    std::uint8_t hop_limit = 0;
  };

  void receive(udp::Socket& socket);
  void take(std::uint32_t slot, const udp::Received& received);
  void take_for_qp1(const udp::Received& received);
  void send_a_burst();
  std::uint8_t hop_limit_to(const IpAddress& destination, const fabric::GidEntry& source);
  void add_to_sender(const ManagementDatagram& datagram);

  const config::Settings& settings_;
  os::EventLoop& loop_;
  const MemberTable& members_;
  const Recovery& recovery_;
  const Handlers handlers_;
  std::unique_ptr<SharedPort> port_;
  std::span<udp::Socket> sockets_;  // Its own, once it receives.
  shm::Counters counters_;
  std::optional<udp::Sender> sender_;
  std::optional<udp::Receiver> receiver_;
  std::unique_ptr<os::Timer> pacing_timer_;
  std::deque<ManagementDatagram> send_queue_;
  std::optional<Route> last_route_;  // Cached within a burst, which mostly goes to one host.
  os::Instant next_burst_;
  os::Instant next_report_;
  std::uint32_t next_psn_ = 0;
};

}  // namespace verbena::agent
