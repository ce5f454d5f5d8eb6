// Two hosts, a clock, and a link that drops, doubles, delays and so reorders. All of it follows from the seed.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <random>

#include "connections/simulated_host.hpp"

namespace verbena::test {

class LossyNetwork {
 public:
  using Listener = std::function<void(int host, const cm::QueuedEvent& queued)>;

  LossyNetwork(std::uint64_t seed, os::Duration longest_delay, Listener on_queued_event)
      : random_(seed),
        hosts_{SimulatedHost{1, random_()}, SimulatedHost{2, random_()}},
        longest_delay_(longest_delay),
        on_queued_event_(std::move(on_queued_event)) {}

  SimulatedHost& host(int index) { return hosts_.at(index); }
  cm::Instant now() const { return now_; }
  std::uint64_t digest() const { return digest_; }  // Of every datagram that arrived, and when.

  // Not the standard distributions, whose results differ from one library to the next.
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  bool chance(std::uint64_t percent) { return below(100) < percent; }
  os::Duration up_to(os::Duration limit) { return os::Duration{below(limit.count())}; }

  void after(os::Duration delay, std::function<void()> action) { agenda_.emplace(now_ + delay, std::move(action)); }

  // Until nothing is in flight, planned or awaited.
  void run() {
    for (;;) {
      for (const int index : {0, 1}) drain(index);
      std::optional<cm::Instant> next;
      if (!agenda_.empty()) next = agenda_.begin()->first;
      for (SimulatedHost& each : hosts_) {
        if (const auto deadline = each->deadline()) next = std::min(*deadline, next.value_or(*deadline));
      }
      if (!next) return;
      now_ = *next;
      for (SimulatedHost& each : hosts_) each->on_deadline(now_);
      for (const int index : {0, 1}) drain(index);
      if (!agenda_.empty() && agenda_.begin()->first == now_) agenda_.extract(agenda_.begin()).mapped()();
    }
  }

 private:
  void drain(int index) {
    for (const cm::QueuedEvent& queued : host(index).take_events()) on_queued_event_(index, queued);
    for (const cm::Datagram& datagram : host(index).take_datagrams()) {
      if (chance(percent_dropped_)) continue;
      do {
        const os::Duration delay = up_to(chance(percent_delayed_) ? longest_delay_ : longest_delay_ / 50);
        after(delay, [this, index, datagram] { arrive(1 - index, datagram); });
      } while (chance(percent_doubled_));
    }
  }

  void arrive(int index, const cm::Datagram& datagram) {
    const wire::Mad mad = wire::encode(datagram.packet);
    digest_ = digest_ * 31 + now_.time_since_epoch().count() + wire::sender_id(datagram.packet.message);
    host(index)->on_datagram({datagram.source, datagram.destination, *wire::decode(mad)}, now_);
  }

  std::mt19937_64 random_;
  std::array<SimulatedHost, 2> hosts_;
  os::Duration longest_delay_;
  Listener on_queued_event_;
  // No protocol can agree over a link that loses a message and all its 15 repeats. At these rates none does.
  std::uint64_t percent_dropped_ = below(26);
  std::uint64_t percent_doubled_ = below(31);
  std::uint64_t percent_delayed_ = below(41);
  cm::Instant now_;
  std::multimap<cm::Instant, std::function<void()>> agenda_;
  std::uint64_t digest_ = 0;
};

}  // namespace verbena::test
