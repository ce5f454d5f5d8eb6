// The thread that moves connections from TCP to RDMA. It opens the device and creates and destroys links, so that no
// call of the program's waits for that. It also answers a peer that is leaving while the program is in no call. It
// starts with the first offer, blocks all signals, and sleeps when there is nothing to do.
#pragma once

#include <atomic>

#include "base/lock_rank.hpp"
#include "linux/stream/connector.hpp"
#include "os/event.hpp"
#include "os/thread.hpp"

namespace verbena::stream {

class UpgradeThread {
 public:
  // These two need the lock. The first returns the offer's number.
  static Result<std::uint64_t> offer(Connection& connection, const tcp::Endpoints& endpoints, bool is_active_side);
  // Call it when an offer has been withdrawn or a link given up.
  static void wake();
  // Starts the thread and opens the device without an offer, and waits for that. Without the lock.
  static void start_early();
  static bool is_running() { return current_ != nullptr; }
  // Closes the device and ends the thread. Without the lock, once no connection has a stream or an offer, and no
  // thread waits in the engine.
  static void stop();

  // Held across a fork, to keep the thread out of the verbs and the dynamic linker. Take it before the lock.
  static inline constinit Mutex<LockRank::switch_upgrade> work_mutex;
  static void after_fork_in_child();
  // Waits until the thread is not opening the device, and keeps it from starting to. A dlopen during exit would run
  // the constructors of finished libraries again.
  static void before_exit();

 private:
  static Status ensure_running();
  void run();
  Status work();
  void handle_offer(const Offer& offer);
  void open_device();

  static inline std::atomic<UpgradeThread*> current_{nullptr};
  static inline std::uint64_t last_offer_ = 0;
  static inline std::atomic<bool> is_opening_{false};
  static inline std::atomic<bool> is_exiting_{false};

  os::Fd epoll_;
  os::Event wakeup_;
  os::Thread thread_;
  std::atomic<bool> is_told_to_open_{false};
  bool is_told_to_stop_ = false;
  bool has_stopped_ = false;
  std::vector<Offer> new_offers_;
  std::unique_ptr<Connector> connector_;
  bool has_verbs_ = false;
  Reason why_no_device_ = Reason::none;
  std::optional<os::Instant> next_reap_;
  UpgradeThread* ancestors_ = nullptr;
};

}  // namespace verbena::stream
