#pragma once

#include <cstdint>

#include "os/clock.hpp"

namespace verbena::roce {

// The congestion window towards one socket of another host, which all QPs that lead there share, and take turns at.
// It also limits the READ responses that they ask of that socket. Sizes are bytes. It does no I/O and reads no clock.
class Flow {
 public:
  class Member {
   public:
    // Sends while there is room, and calls wait() if more is left.
    virtual void take_turn(os::Instant now) = 0;

   protected:
    ~Member() = default;

   private:
    friend Flow;
    bool is_waiting_ = false;
    Member* next_waiting_ = nullptr;
  };

  std::uint64_t window() const { return window_; }
  std::uint64_t in_flight() const { return in_flight_; }
  bool has_room() const { return in_flight_ < window_; }
  // A datagram costs the kernel much the same however few packets it holds, and each ACK would release one as small as
  // the one that it answers. So a member fills a whole one before it looks for room again, unless sockets overflow.
  static constexpr std::uint64_t kBurst = 60 << 10;
  bool takes_bursts() const { return window_ >= 3 * kBurst && until_bursts_ == 0; }
  // A member's share of what is in flight has changed.
  void recharge(std::uint64_t before, std::uint64_t after) { in_flight_ += after - before; }

  void wait(Member& member);
  void leave(Member& member);
  void serve(os::Instant now);

  // `would_send_more` if a larger window would have let the member send more, though it is not waiting for its turn.
  void on_acknowledged(std::uint64_t bytes, bool would_send_more = false);
  void on_round_trip(os::Duration sample);
  void on_loss(os::Instant now);
  // How long silence must last before it probably means a loss.
  os::Duration probe_delay() const;

 private:
  // Half of what Linux's default receive buffer holds of packets that come singly.
  static constexpr std::uint64_t kFirstWindow = 56 << 10;
  static constexpr std::uint64_t kMaxWindow = 8 << 20;

  std::uint64_t in_flight_ = 0;
  std::uint64_t window_ = kFirstWindow;
  std::uint64_t slow_start_end_ = kMaxWindow;
  std::uint64_t acknowledged_since_growth_ = 0;
  std::uint64_t until_bursts_ = 0;  // What has yet to be acknowledged without a loss.
  bool is_queueing_ = false;
  os::Duration least_round_trip_ = os::Duration::max();
  os::Duration round_trip_{};
  os::Duration deviation_{};
  os::Instant recovery_end_;
  Member* first_waiting_ = nullptr;
  Member* last_waiting_ = nullptr;
};

}  // namespace verbena::roce
