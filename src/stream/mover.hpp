#pragma once

#include <atomic>
#include <mutex>

#include "stream/bell.hpp"
#include "stream/rendezvous.hpp"

namespace verbena::stream {

// The thread that opens the device and makes and destroys links, so that no call of the program's waits for that. It
// also answers a peer that is leaving while the program is in no call. It starts with the first offer, blocks all
// signals, and sleeps when there is nothing to do.
class Mover {
 public:
  // These two need the guard. Returns the offer's number.
  static Result<std::uint64_t> offer(Connection& connection, const tcp::Endpoints& endpoints, bool is_opener);
  // An offer has been withdrawn, or a link given up.
  static void wake();

  // Keeps the thread out of the verbs and the dynamic linker, for a fork. Take it before the guard.
  static std::mutex& at_work();
  static void abandon_in_child();
  // Waits until the thread is not opening the device, and keeps it from starting to. A dlopen during exit would run
  // the constructors of finished libraries again.
  static void before_exit();

 private:
  Status start();
  [[noreturn]] void run();
  Status work();
  void pursue(const Offer& offer);
  void open_device();

  static inline Mover* current_ = nullptr;
  static inline std::uint64_t last_offer_ = 0;
  static inline std::atomic<bool> is_opening_{false};
  static inline std::atomic<bool> is_exiting_{false};

  os::Fd epoll_;
  Bell bell_;
  bool is_rung_ = false;
  std::vector<Offer> new_offers_;
  std::unique_ptr<Rendezvous> rendezvous_;
  bool has_tried_device_ = false;
  std::optional<os::Instant> next_tidying_;
  Mover* ancestors_ = nullptr;
};

}  // namespace verbena::stream
