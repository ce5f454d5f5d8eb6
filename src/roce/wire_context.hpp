// What the QPs of a process share on the wire: the transmit path, their destinations and their timers. One lock guards
// this and every requester and responder. Unless noted, a method needs a Lock.
#pragma once

#include <map>
#include <unordered_map>

#include "base/immovable.hpp"
#include "base/lock_rank.hpp"
#include "device/page_check.hpp"
#include "roce/acknowledgements.hpp"
#include "roce/congestion_window.hpp"
#include "roce/roce_transport.hpp"
#include "roce/throttle.hpp"
#include "roce/unreliable_pacer.hpp"

namespace verbena::roce {

// One socket of another host: a process there, if it runs Verbena.
struct Destination {
  CongestionWindow congestion;
  UnreliablePacer pacer;
};

class WireContext {
 public:
  class Sender;
  using Timers = std::multimap<os::Instant, Sender*>;  // One for each sender, so setting it allocates nothing.

  // The sending half of an RC or XRC QP.
  class Sender {
   public:
    virtual void on_response(const wire::Packet& packet, wire::Payload payload, os::Instant now) = 0;
    virtual void on_congestion(os::Instant now) = 0;
    virtual void on_time(os::Instant now) = 0;
    virtual void send_gathered(os::Instant now) = 0;

    AckDelay ack_delay;

   protected:
    ~Sender() = default;

   private:
    friend WireContext;
    Timers::iterator timer_;
    bool is_gathering_ = false;
  };

  // Holds the lock. On release it sends all the packets that were emitted meanwhile.
  class Lock : Immovable {
   public:
    explicit Lock(WireContext& wire_context) : wire_(wire_context), lock_(wire_context.mutex_, std::try_to_lock) {
      if (lock_) [[likely]]
        return;
      ++wire_context.waiters_;
      lock_.lock();
      --wire_context.waiters_;
    }
    ~Lock() { wire_.before_unlocking(); }

   private:
    WireContext& wire_;
    std::unique_lock<Mutex<LockRank::wire_context>> lock_;
  };

  WireContext(const DeviceParts& device, shm::Counters& counters, udp::Sender sender);
  // `on_tick` runs on the service thread: often while packets come and go, and otherwise only for a QP's timer.
  Status start(std::function<void()> on_tick);

  const DeviceParts& device() const { return device_; }  // Needs no lock.
  shm::Counters& counters() const { return counters_; }
  TxPath& tx_path() { return tx_path_; }
  Acknowledgements& acknowledgements() { return acknowledgements_; }
  device::PageCheck& pages() { return pages_; }

  const std::shared_ptr<Destination>& destination(const IpAddress& address, std::uint32_t qp_number);
  Destination* find_destination(const IpAddress& address, std::uint32_t qp_number) const;

  void add(std::uint32_t qp_number, Sender& sender);
  void remove(std::uint32_t qp_number, Sender& sender);
  Sender* find(std::uint32_t qp_number) const;
  void wake_at(Sender& sender, os::Instant time);
  void gather(Sender& sender);  // Calls its send_gathered() when the program next finds nothing to do.

  // Each UC and UD QP has one.
  Throttle& add_throttle(std::uint32_t qp_number) { return throttles_[qp_number]; }
  void remove_throttle(std::uint32_t qp_number) { throttles_.erase(qp_number); }
  // A CNP has come for a QP of any type.
  void slow_down(std::uint32_t qp_number, const IpAddress& towards, os::Instant now);

  void note_traffic();
  // Some QP's waiting work can go on. Whoever next unlocks while holding no QP's lock calls resume_waiting_work().
  void note_waiting_work() { has_waiting_work_.store(true); }
  bool has_waiting_work() const { return has_waiting_work_.load(std::memory_order_relaxed); }
  void resume_waiting_work();  // Call it without the lock.

  // These three need no lock.
  bool has_waiters() const { return waiters_.load(std::memory_order_relaxed) != 0; }
  bool holds_back() const { return holds_back_.load(std::memory_order_relaxed); }
  bool has_timer_due(os::Instant now) const { return now >= next_wake_time_.load(std::memory_order_relaxed); }
  void send_gathered(os::Instant now);
  void run_timers(os::Instant now);

  bool is_about_to_idle() const { return quiet_ticks_ + 1 >= kQuietTicks; }  // Service thread only; no lock.
  // `needs_tick` asks for a tick soon even if there is nothing else to wait for.
  void schedule_next_tick(os::Instant now, bool needs_tick);

  // For exit(), which may have interrupted the lock's holder.
  bool is_free() { return std::unique_lock{mutex_, std::try_to_lock}.owns_lock(); }

 private:
  static constexpr unsigned kQuietTicks = 20;

  void before_unlocking();
  void set_timer(Sender& sender, os::Instant time);
  os::Instant next_timer() const { return timers_.empty() ? os::Instant::max() : timers_.begin()->first; }

  const DeviceParts device_;
  shm::Counters& counters_;
  Mutex<LockRank::wire_context> mutex_;
  std::atomic<std::uint32_t> waiters_{0};
  TxPath tx_path_;
  Acknowledgements acknowledgements_{tx_path_};
  device::PageCheck pages_;

  std::map<std::pair<IpAddress, std::uint32_t>, std::shared_ptr<Destination>> destinations_;
  std::size_t destinations_after_sweep_ = 0;
  std::unordered_map<std::uint32_t, Sender*> senders_;
  std::unordered_map<std::uint32_t, Throttle> throttles_;
  std::vector<Sender*> gathering_;
  Timers timers_;
  std::atomic<os::Instant> next_wake_time_{os::Instant::max()};
  std::atomic<bool> holds_back_{false};
  std::atomic<bool> has_waiting_work_{false};

  std::unique_ptr<os::Timer> tick_timer_;
  bool has_had_traffic_ = false;  // Since the last tick.
  unsigned quiet_ticks_ = 0;
};

}  // namespace verbena::roce
