#pragma once

#include <map>

#include "roce/simulator/ends.hpp"
#include "wire/icrc.hpp"

// Hosts and links on a virtual clock. Packets cross as bytes, through the real codec and ICRC.
namespace verbena::test {

// The clock, the events to come, and the one source of chance.
class World {
 public:
  explicit World(std::uint64_t seed) : random_(seed) {}

  os::Instant now() const { return now_; }
  void at(os::Instant time, std::function<void()> event) { events_.emplace(std::max(time, now_), std::move(event)); }
  void after(os::Duration delay, std::function<void()> event) { at(now_ + delay, std::move(event)); }
  // Returns whether nothing is left to happen.
  bool run_for(os::Duration duration);

  std::uint64_t any() { return random_(); }
  std::uint64_t below(std::uint64_t end) { return random_() % end; }
  os::Duration up_to(os::Duration most) { return os::Duration{below(most.count() + 1)}; }
  bool happens(double chance) { return chance != 0 && static_cast<double>(below(1'000'000)) < chance * 1e6; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  shm::Counters counters;  // Of all hosts together.

 private:
  std::mt19937_64 random_;
  os::Instant now_{std::chrono::hours{1}};
  std::multimap<os::Instant, std::function<void()>> events_;
};

// A host's socket, and the process that empties it in batches.
class Inbox {
 public:
  static constexpr std::size_t kLinuxDefault = 208 << 10;

  struct Port {
    std::function<void(const wire::Packet&, wire::Payload)> on_packet;
    std::function<void()> end_batch = [] {};
  };

  Inbox(World& world, std::size_t capacity, os::Duration time_per_full_packet)
      : world_(world), room_(capacity), time_per_full_packet_(time_per_full_packet) {}

  std::uint32_t attach(Port port);  // Returns its QP number.
  void arrive(const wire::Envelope& envelope, std::string bytes);
  void stall_for(os::Duration duration) { stalled_until_ = world_.now() + duration; }  // It gets no processor.

 private:
  struct Datagram {
    wire::Envelope envelope;
    std::string bytes;
  };

  void read_batch();
  void handle_batch();

  World& world_;
  std::size_t room_;
  os::Duration time_per_full_packet_;
  os::Instant stalled_until_;
  std::vector<Port> ports_;
  std::deque<Datagram> waiting_;
  std::vector<Datagram> batch_;
};

// What a link does to packets. Each chance is for one packet.
struct Weather {
  os::Duration delay = std::chrono::microseconds{5};
  os::Duration time_per_full_packet = std::chrono::microseconds{1};
  os::Duration jitter = std::chrono::microseconds{10};  // Of a burst's start. It keeps the order.
  double loss = 0;
  double doubling = 0;
  double corruption = 0;
  double lateness = 0;  // Later packets overtake a late one.
  os::Duration longest_lateness{};
  bool is_ipv6 = false;
};

// One direction.
class Link {
 public:
  Link(World& world, const Weather& weather, Inbox& destination);

  void send(std::uint32_t dest_qp, wire::Packet packet, wire::Payload payload);
  void cut_for(os::Duration duration) { cut_until_ = world_.now() + duration; }
  Inbox& destination() const { return destination_; }

 private:
  void carry(std::string bytes);

  World& world_;
  Weather weather_;
  Inbox& destination_;
  wire::Envelope envelope_;
  os::Instant free_at_;
  os::Instant cut_until_;
};

// The links to another host and back, and the window that the QPs which lead there share.
struct Path {
  Link there;
  Link back;
  roce::CongestionWindow congestion;
};

// An initiator and a target at the two ends of a path, driven as the device drives them.
class Connection {
 public:
  Connection(World& world, Path& path, const roce::Requester::Attributes& attributes, std::uint32_t first_psn,
             std::string_view memory);

  void post(const device::SendRequest& request, std::string_view memory);
  void cancel();

  Initiator initiator;
  Target target;
  bool needs_spare_path = false;  // While the initiator has one left, its packets are lost.

 private:
  void wake_at(os::Instant time);

  World& world_;
  Path& path_;
  std::uint32_t initiator_number_;
  std::uint32_t target_number_;
  os::Instant wake_time_ = os::Instant::max();
};

}  // namespace verbena::test
