#include "linux/stream/hand_over.hpp"

#include <pthread.h>

#include "linux/stream/engine.hpp"
#include "linux/stream/holders.hpp"
#include "linux/stream/mover.hpp"
#include "linux/stream/replay.hpp"
#include "linux/stream/sharing.hpp"
#include "linux/stream/stand_ins.hpp"
#include "linux/stream/wait.hpp"
#include "os/backoff.hpp"

namespace verbena::stream {
namespace {

std::optional<Reason> reason_for_pinning_all;
Reason reason_for_suspension = Reason::none;
os::Instant suspended_until{};
thread_local constinit int forks_begun = 0;
// Lives from the handler before a fork to those after it.
alignas(Guard) std::array<std::byte, sizeof(Guard)> fork_guard;
bool expects_child = false;

// Other streams are attended to meanwhile: the peer may be this process, or be waiting for it in the same way.
void finish_leaving(Connection& connection, Reason why, bool is_closing) {
  Stream::Departure departure{};
  for (os::Backoff backoff; (departure = connection.stream->go_on_leaving(is_closing)) == Stream::Departure::pending;) {
    Engine::current()->attend_to_news();
    backoff.pause();
  }
  if (departure == Stream::Departure::stranded) {
    connection.remainder = Remainder::of_dead_peer(connection.stream->in, connection.traffic);
    if (!connection.remainder) tcp::reset(connection.fd);
  }
  if (departure == Stream::Departure::overdue) connection.remainder = Remainder::in_reserve(connection.stream->in);
  connection.detach(why);
}

void cancel_offer(Connection& connection, Reason why) {
  if (connection.state.offer == 0) return;
  connection.withdraw_offer();
  connection.state.reason = why;
  connection.count_afresh();
}

// The kernel's own unread bytes come first.
bool replay_unread(Connection& connection) {
  const int fd = connection.fd;
  Remainder* const remainder = connection.remainder.get();
  const std::size_t in_kernel = tcp::unread(fd), in_remainder = remainder != nullptr ? remainder->left(fd) : 0;
  const std::unique_ptr<std::byte[]> bytes{new (std::nothrow) std::byte[in_kernel + in_remainder]};
  if (!bytes || !connection.state.endpoints) return false;
  iovec first{bytes.get(), in_kernel};
  if (in_kernel != 0 && tcp::receive(fd, {&first, 1}, 0) != static_cast<ssize_t>(in_kernel)) return false;
  const iovec second{bytes.get() + in_kernel, in_remainder};
  Buffers room{{&second, 1}};
  const std::size_t size = in_kernel + (remainder != nullptr ? remainder->read(fd, room, 0) : 0);
  const bool is_reset = (tcp::events(fd) & POLLERR) != 0 || connection.pending_error != 0;
  if (!replay(fd, connection.state.endpoints->peer.address, {bytes.get(), size}, is_reset)) return false;
  connection.pending_error = 0;
  connection.remainder.reset();
  connection.is_diverted = false;
  connection.state.is_pinned = true;
  if (connection.state.inode != 0) holders::set_unsound(fd, false);
  return true;
}

// A reader that sees only the kernel would take the death of a peer that has not resent for the end of the stream.
void give_up_remainder(Connection& connection) {
  const Remainder* remainder = connection.remainder.get();
  if (remainder == nullptr) return;
  for (os::Backoff backoff; remainder->is_awaited(connection.fd) && !remainder->is_overdue(); backoff.pause()) {
    if (Engine* engine = Engine::current()) engine->poll();
  }
  if (!remainder->is_awaited(connection.fd) && (remainder->left(connection.fd) == 0 || replay_unread(connection))) {
    return;
  }
  tcp::reset(connection.fd,
             Error{ECONNRESET, "its peer is stopped or dead, and its unread bytes cannot be handed over"});
}

void before_fork() {
  begin_fork();
  new (fork_guard.data()) Guard;
  expects_child = false;
  Pool<Connection>::get().for_each_open([](Connection& connection) {
    cancel_offer(connection, Reason::fork);
    join_holders(connection);
    stand_by_if_idle(connection);
    expects_child = true;
  });
  if (expects_child) holders::expect_child();
}

void after_fork() {
  reinterpret_cast<Guard*>(fork_guard.data())->~Guard();
  end_fork();
}

void after_fork_in_child() {
  Guard::forget_contenders();
  Engine::after_fork_in_child();
  Mover::after_fork_in_child();
  Waiter::renew_in_child();
  suspended_until = {};
  Pool<Connection>::get().for_each_open([](Connection& connection) {
    take_role_in_child(connection);
    connection.kernel_readers = connection.kernel_writers = 0;
    connection.traffic.clear();
    connection.state.moves = 0;
    connection.state.is_worth_a_line = false;
    if (!connection.state.is_pinned) connection.state.reason = Reason::fork;
    connection.count_afresh();
  });
  stand_ins::close_all();
  if (expects_child) holders::child_has_joined();
  after_fork();
}

}  // namespace

void hand_over(Connection& connection, Reason why) {
  cancel_offer(connection, why);
  if (!connection.stream) return;
  connection.stream->begin_to_leave(false);
  finish_leaving(connection, why, false);
}

// All peers are told first, so that they answer side by side.
void hand_over_all(Selection is_wanted, Reason why) {
  Pool<Connection>& pool = Pool<Connection>::get();
  pool.for_each_open([&](Connection& connection) {
    if (connection.state.offer != 0 && is_wanted(connection)) cancel_offer(connection, why);
    if (connection.stream && is_wanted(connection)) connection.stream->begin_to_leave(false);
  });
  pool.for_each_open([&](Connection& connection) {
    if (connection.stream && connection.stream->is_leaving()) finish_leaving(connection, why, false);
  });
}

void return_to_kernel(Connection& connection, Reason why) {
  begin_to_use(connection);
  hand_over(connection, why);
  give_up_remainder(connection);
  // Whoever reads next would take a reset that only the switch knows of for the end of the stream.
  if (connection.pending_error != 0 && (tcp::unread(connection.fd) == 0 || !replay_unread(connection))) {
    tcp::reset(connection.fd);
  }
}

void pin(Connection& connection, Reason why) {
  return_to_kernel(connection, why);
  if (!std::exchange(connection.state.is_pinned, true)) connection.state.reason = why;
  holders::lose_count(connection.fd);
}

// With a claim the socket stays open elsewhere, so its unread bytes are wanted.
void close_stream(Connection& connection) {
  const bool is_last = !connection.state.has_claim;
  connection.stream->begin_to_leave(is_last);
  finish_leaving(connection, Reason::none, is_last);
}

void give_away(Connection& connection, Reason why) {
  return_to_kernel(connection, why);
  join_holders(connection);
  connection.state.has_foreign_holder = true;
  holders::promise(connection.fd);
}

void take_back(Connection& connection) { holders::withdraw_promise(connection.fd); }

// A giver without a switch makes no promise, and nothing tells who else holds the socket.
void inherit(Connection& connection) {
  join_holders(connection);
  if (!holders::withdraw_promise(connection.fd)) holders::lose_count(connection.fd);
}

void pin_all(Reason why) {
  reason_for_pinning_all = why;
  hand_over_all([](const Connection&) { return true; }, why);
  if (why != Reason::exit)
    Pool<Connection>::get().for_each_open([why](Connection& each) { return_to_kernel(each, why); });
}

std::optional<Reason> why_all_are_pinned() { return reason_for_pinning_all; }

void suspend_moves(Reason why, os::Instant until) {
  reason_for_suspension = why;
  suspended_until = until;
  hand_over_all([](const Connection&) { return true; }, why);
}

std::optional<Reason> why_none_may_move() {
  if (reason_for_pinning_all) return reason_for_pinning_all;
  return os::Clock::now() < suspended_until ? std::optional{reason_for_suspension} : std::nullopt;
}

void watch_forks() {
  [[maybe_unused]] static const int registered = pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

void begin_fork() {
  if (forks_begun++ != 0) return;
  Mover::at_work().lock();
  const Guard guard;
  hand_over_all([](const Connection&) { return true; }, Reason::fork);
}

void note_failed_fork() {
  const Guard guard;
  if (std::exchange(expects_child, false)) holders::child_has_joined();
}

void end_fork() {
  if (--forks_begun == 0) Mover::at_work().unlock();
}

}  // namespace verbena::stream
