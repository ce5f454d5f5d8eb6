#include "linux/sockets/withdrawal.hpp"

#include <mutex>

#include "base/saved_errno.hpp"
#include "linux/sockets/epoll_set.hpp"
#include "linux/sockets/own_descriptors.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/journal.hpp"
#include "linux/stream/mover.hpp"
#include "os/backoff.hpp"
#include "os/cancellation.hpp"
#include "os/linux/signals.hpp"

namespace verbena::sockets {
namespace {

using stream::Connection;
using stream::Guard;
using stream::Reason;

std::mutex withdrawing;
// It doubles, so a program that lives at a limit does not keep opening and closing the device.
os::Duration rest = std::chrono::seconds{1};
std::atomic<bool> shares_sockets_while_off{false};

// They find that their connections have returned, and go on in the kernel.
void await_waiters(Guard& guard) {
  const auto is_any_waiting = [] {
    return stream::Engine::current() != nullptr && stream::Engine::current()->first_waiter() != nullptr;
  };
  for (os::Backoff backoff; is_any_waiting(); guard.lock()) {
    stream::Engine::current()->wake_all();
    guard.unlock();
    backoff.pause();
  }
}

// A sandboxed process keeps its own locks, which is enough until it has children. OpenSSH's has none, and ends before
// the session that could move the connection begins.
void let_go_of(Connection& connection, Reason why) {
  const bool keeps_count =
      why == Reason::sandbox && connection.descriptors.size() == 1 && !connection.sharing.has_foreign_holder();
  connection.set_reason(why);
  if (!keeps_count) connection.sharing.lose_count();
  if (connection.sharing.is_shared()) shares_sockets_while_off = true;
}

// Returns whether Verbena has made room.
bool make_room() {
  if (!own_descriptors::are_any_within_limit()) return false;
  withdraw(Reason::near_limit);
  const Guard guard;
  stream::journal::give_up_descriptor();
  return true;
}

}  // namespace

void withdraw(Reason why) {
  if (!is_programs_call()) return;
  const SavedErrno saved_errno;
  const os::NoCancellation no_cancellation;
  const os::SignalsBlocked blocked{os::SignalsBlocked::Kind::asynchronous};  // A handler might jump away.
  const std::scoped_lock lock{withdrawing};
  Guard guard;
  if (!stream::Mover::is_running()) return;
  stream::suspend_moves(why, os::Instant::max());
  await_waiters(guard);
  EpollSet::close_bells();
  guard.unlock();
  stream::Mover::stop();
  guard.lock();
  stream::suspend_moves(why, os::Clock::now() + rest);
  rest = std::min<os::Duration>(2 * rest, std::chrono::hours{1});
}

void turn_off(Reason why) {
  if (!is_programs_call()) return;
  Guard guard;
  stream::pin_all(why);
  guard.unlock();
  withdraw(why);
  guard.lock();
  set_off();
  Connection::for_each([why](Connection& connection) { let_go_of(connection, why); });
  stream::Table::clear();
  stream::journal::give_up_descriptor();
}

void note_uncounted_holder() {
  if (shares_sockets_while_off.load(std::memory_order_relaxed)) stream::Sharing::lose_count_of_children();
}

bool vacate(int fd) {
  if (!own_descriptors::contains(fd) || stream::is_internal_call()) return true;
  if (const Guard guard; stream::journal::vacate(fd)) return true;
  withdraw(Reason::descriptor);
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
  if (errno != EMFILE || !(make_room() || stream::Mover::is_running())) return fd;
  // One of Verbena's may have had the last number for a moment.
  { const own_descriptors::Sweep awaited; }
  return call();
}

void renew_withdrawal_in_child() { new (&withdrawing) std::mutex; }

}  // namespace verbena::sockets
