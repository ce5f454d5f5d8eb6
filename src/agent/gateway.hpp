#pragma once

#include <deque>
#include <memory>

#include "agent/shared_port.hpp"
#include "os/event_loop.hpp"
#include "udp/receiver.hpp"
#include "udp/sender.hpp"

namespace verbena::agent {

// The agent's end of the wire. It is QP1, and it passes on the packets that reach a socket other than their process's.
class Gateway {
 public:
  class Inside {
   public:
    virtual void on_packets_read() = 0;  // Before the calls below that they lead to.
    virtual void on_arrival(const fabric::ManagementDatagram& datagram) = 0;
    // 0, ESRCH if no process has the slot, or EAGAIN if it has no room.
    virtual int pass_on(const fabric::protocol::Forwarded& forwarded, std::span<const std::byte> packet) = 0;
    virtual void report_drop(const Error& error) = 0;

   protected:
    ~Inside() = default;
  };

  static Result<std::unique_ptr<Gateway>> create(const config::Settings& settings, os::EventLoop& loop, Inside& inside);
  ~Gateway();
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;

  Status attach(std::span<udp::Socket> sockets);  // Once. They must outlive this.

  shm::Counters::Copy counters();
  bool is_attached() const { return !sockets_.empty(); }

  void send(const fabric::ManagementDatagram& datagram);  // In order. It may be lost.
  bool is_sending() const { return !send_queue_.empty() || sender_->next_due() != os::Instant::max(); }
  void take_forwarded(const fabric::protocol::Forwarded& forwarded,
                      std::span<const std::byte> packet);  // From a process.

 private:
  struct Route {
    IpAddress source;
    IpAddress destination;
    std::uint8_t hop_limit = 0;
  };

  Gateway(const config::Settings& settings, os::EventLoop& loop, Inside& inside)
      : settings_(settings), loop_(loop), inside_(inside) {}

  void receive(udp::Socket& socket);
  void take(std::uint32_t slot, const udp::Received& received);
  void take_for_qp1(const udp::Received& received);
  void send_a_burst();
  std::uint8_t hop_limit_to(const IpAddress& destination, const fabric::GidEntry& source);
  void add_to_sender(const fabric::ManagementDatagram& datagram);

  const config::Settings& settings_;
  os::EventLoop& loop_;
  Inside& inside_;
  std::span<udp::Socket> sockets_;
  shm::Counters counters_;
  std::optional<udp::Sender> sender_;
  std::optional<udp::Receiver> receiver_;
  std::unique_ptr<os::Timer> pacing_timer_;
  std::deque<fabric::ManagementDatagram> send_queue_;
  std::optional<Route> last_route_;  // Within a burst, which mostly goes to one host.
  os::Instant next_burst_;
  os::Instant next_report_;
  std::uint32_t next_psn_ = 0;
};

}  // namespace verbena::agent
