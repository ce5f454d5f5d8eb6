// Advice about connections that is right only if nothing else happens soon: a host may yet answer, and a program whose
// port is taken may be searching for a free one. Thread-safe.
#pragma once

#include <map>

#include "fabric/neighbours.hpp"
#include "os/event_loop.hpp"

namespace verbena::fabric {

class DelayedAdvice {
 public:
  DelayedAdvice(os::EventLoop& loop, Neighbours& neighbours, std::uint16_t udp_port)
      : loop_(loop), neighbours_(neighbours), udp_port_(udp_port) {}

  void expect_answer(const IpAddress& host, std::uint64_t service_id);
  void stop_expecting(const IpAddress& host);

  void note_taken_port(const Error& refusal);
  void note_free_port();
  void before_exit();

 private:
  struct Request {
    std::uint64_t service_id;
    os::Instant deadline;
  };
  struct TakenPort {
    Error refusal;
    os::Instant deadline;
  };

  void set_timer();
  void on_deadline();
  void report_silence(const IpAddress& host, std::uint64_t service_id);
  void report_taken_port();

  os::EventLoop& loop_;
  Neighbours& neighbours_;
  const std::uint16_t udp_port_;
  Mutex<LockRank::delayed_advice> mutex_;
  std::map<IpAddress, Request> silent_hosts_;
  std::optional<TakenPort> taken_port_;
  std::unique_ptr<os::Timer> timer_;  // Made when it is first needed, since it takes a descriptor.
  std::optional<os::Instant> timer_deadline_;
};

}  // namespace verbena::fabric
