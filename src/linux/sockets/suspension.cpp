#include "linux/sockets/suspension.hpp"

#include "base/lock_rank.hpp"
#include "base/saved_errno.hpp"
#include "linux/sockets/epoll_set.hpp"
#include "linux/sockets/own_descriptors.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/stream/connection_log.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/upgrade_thread.hpp"
#include "os/backoff.hpp"
#include "os/cancellation.hpp"
#include "os/linux/signals.hpp"

namespace verbena::sockets {
namespace {

using stream::Connection;
using stream::GlobalLock;
using stream::Reason;

Mutex<LockRank::switch_suspension> suspending;
// It doubles, so a program that lives at a limit does not keep opening and closing the device.
os::Duration next_pause = std::chrono::seconds{1};
std::atomic<bool> shares_sockets_while_off{false};

// Wakes all waiting threads. They find their connections back on TCP, and wait on in the kernel.
void await_waiters(GlobalLock& lock) {
  const auto is_any_waiting = [] {
    return stream::Engine::current() != nullptr && stream::Engine::current()->first_waiter() != nullptr;
  };
  for (os::Backoff backoff; is_any_waiting(); lock.lock()) {
    stream::Engine::current()->wake_all();
    lock.unlock();
    backoff.pause();
  }
}

// A sandboxed process keeps its record locks, which count it correctly until it has children. OpenSSH's has none, and
// ends before the session that could move the connection begins.
void stop_following(Connection& connection, Reason why) {
  const bool keeps_count =
      why == Reason::sandbox && connection.descriptors.size() == 1 && !connection.sharing.has_foreign_holder();
  connection.set_reason(why);
  if (!keeps_count) connection.sharing.lose_count();
  if (connection.sharing.is_shared()) shares_sockets_while_off = true;
}

// Returns whether Verbena has made room.
bool make_room() {
  if (!own_descriptors::are_any_within_limit()) return false;
  suspend(Reason::near_limit);
  const GlobalLock lock;
  stream::connection_log::give_up_descriptor();
  return true;
}

}  // namespace

void suspend(Reason why) {
  if (!is_programs_call()) return;
  const SavedErrno saved_errno;
  const os::NoCancellation no_cancellation;
  const os::SignalsBlocked blocked{os::SignalsBlocked::Kind::asynchronous};  // A handler might jump away.
  const std::scoped_lock one_at_a_time{suspending};
  GlobalLock lock;
  if (!stream::UpgradeThread::is_running()) return;
  stream::suspend_moves(why, os::Instant::max());
  await_waiters(lock);
  EpollSet::close_wakeups();
  lock.unlock();
  stream::UpgradeThread::stop();
  lock.lock();
  stream::suspend_moves(why, os::Clock::now() + next_pause);
  next_pause = std::min<os::Duration>(2 * next_pause, std::chrono::hours{1});
}

void turn_off(Reason why) {
  if (!is_programs_call()) return;
  GlobalLock lock;
  stream::keep_all_on_tcp(why);
  lock.unlock();
  suspend(why);
  lock.lock();
  set_off();
  Connection::for_each([why](Connection& connection) { stop_following(connection, why); });
  stream::Table::clear();
  stream::connection_log::give_up_descriptor();
}

void note_uncounted_holder() {
  if (shares_sockets_while_off.load(std::memory_order_relaxed)) stream::Sharing::lose_count_of_children();
}

bool vacate(int fd) {
  if (!own_descriptors::contains(fd) || stream::is_internal_call()) return true;
  if (const GlobalLock lock; stream::connection_log::vacate(fd)) return true;
  suspend(Reason::descriptor);
  return !own_descriptors::contains(fd);
}

int open_for_program(FunctionRef<int()> call) {
  int fd = call();
  if (!is_programs_call()) return fd;
  if (fd >= 0) {
    if (own_descriptors::are_crowded_by(fd)) [[unlikely]]
      make_room();
    return fd;
  }
  if (errno != EMFILE || !(make_room() || stream::UpgradeThread::is_running())) return fd;
  // One of Verbena's may have had the last number for a moment.
  { const own_descriptors::OpeningBarrier awaited; }
  return call();
}

void reset_suspension_in_child() { std::construct_at(&suspending); }

}  // namespace verbena::sockets
