#include "linux/stream/connection.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "linux/stream/connection_log.hpp"
#include "linux/stream/eligibility.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/upgrade_thread.hpp"
#include "os/backoff.hpp"
#include "report/c_boundary.hpp"

namespace verbena::stream {
namespace {

constexpr std::int64_t kNever = INT64_MAX;
constexpr auto kFirstPauseBetweenOffers = std::chrono::milliseconds{8};
constexpr int kMostDoublings = 9;

}  // namespace

Connection& Connection::open(int descriptor) {
  Connection& connection = Pool<Connection>::get().take();
  connection.state_ = {};
  connection.sharing.reset();
  connection.is_named_for_spawn = false;
  connection.pending_error = 0;
  connection.traffic.clear();
  connection.traffic_until_try_ = 0;  // The first call starts the count.
  Table::add(descriptor, connection);
  connection.fd = descriptor;
  return connection;
}

void Connection::activate() {
  sharing.activate([] {
    if (Engine* engine = Engine::current())
      engine->poll_sockets();  // The other process may be waiting for this one too.
  });
  sharing.is_passive = is_intercepted = false;
}

void Connection::on_close(int descriptor) {
  if (!descriptors.empty()) {
    // The kernel keeps a closed descriptor in an epoll set while a duplicate is open, and it cannot be taken out.
    if (std::ranges::any_of(watchers, [&](const auto& each) { return each->fd() == descriptor; }))
      keep_on_tcp(Reason::call);
    if (fd != descriptor) return;
    if (stream) Engine::current()->unwatch(*this);
    fd = descriptors.front();
    if (stream && !Engine::current()->watch(*this)) keep_on_tcp(Reason::no_resources);
    return;
  }
  log_closed();
  watchers.clear();
  withdraw_offer();
  if (stream) {
    const bool is_last = !sharing.has_claim();  // Otherwise another holder will want the unread bytes.
    stream->begin_to_leave(is_last);
    finish_leaving(Reason::none, is_last);
  }
  if (saved_bytes && saved_bytes->left(fd) != 0 && sharing.is_only_user()) tcp::exchange_linger(fd, tcp::kResetOnClose);
  saved_bytes.reset();
  is_intercepted = sharing.is_passive = false;
  ++serial;
  Pool<Connection>::get().give_back(*this);
}

void Connection::log(const char* event) {
  if (!connection_log::is_open() || !state_.should_log) return;
  if (!state_.endpoints) state_.endpoints = tcp::endpoints(fd);  // Empty if it was never connected.
  if (state_.endpoints) connection_log::write({event, *state_.endpoints, state_.moves, traffic, state_.reason});
}

void Connection::log_closed() {
  log("closed");
  state_.should_log = false;
}

void Connection::note_connected() {
  state_.should_log = true;
  if (connection_log::is_open()) state_.endpoints = tcp::endpoints(fd);
  if (embedder::policy().traffic_before_move == 0) try_to_move();
}

void Connection::count_kernel_call(std::atomic<std::uint64_t>& counter, std::size_t bytes) {
  counter.fetch_add(bytes, std::memory_order_relaxed);
  const std::int64_t weight = std::max<std::int64_t>(bytes, embedder::policy().least_traffic_of_a_call);
  if (traffic_until_try_.fetch_sub(weight, std::memory_order_relaxed) > weight) [[likely]]
    return;
  const GlobalLock lock;
  if (descriptors.empty()) return;
  state_.should_log = true;
  if (!state_.endpoints && connection_log::is_open()) state_.endpoints = tcp::endpoints(fd);
  if (!std::exchange(state_.is_counting, true)) traffic_until_try_ += embedder::policy().traffic_before_move;
  if (traffic_until_try_ <= 0) try_to_move();
}

void Connection::restart_count() {
  state_.is_counting = false;
  state_.refusals = 0;
  state_.next_offer = {};
  traffic_until_try_ = 0;
}

bool Connection::is_on_stdio() const { return std::ranges::min(descriptors) <= STDERR_FILENO; }

std::optional<Reason> Connection::obstacle() const {
  if (const auto why = why_none_may_move()) return why;
  if (sharing.is_passive) return Reason::shared;
  if (is_on_stdio()) return Reason::stdio;
  if (sharing.is_shared() && !sharing.is_only_user()) return Reason::shared;
  if ((fcntl(fd, F_GETFL) & O_ASYNC) != 0 || tcp::option(fd, SOL_SOCKET, SO_RCVLOWAT) != 1) return Reason::option;
  const std::size_t links = Engine::link_count();
  if (links == LinkResources::kMaxLinks) return Reason::at_cap;
  if (embedder::is_near_limit(fd, links)) return Reason::near_limit;
  return std::nullopt;
}

ssize_t Connection::read_saved_bytes(Buffers& into, int flags) {
  if (saved_bytes && saved_bytes->is_superseded(fd)) {
    drop_saved_bytes();
    restart_count();
  }
  const ssize_t count = saved_bytes ? saved_bytes->read(fd, into, flags) : 0;
  if (count <= 0) return count;
  state_.should_log = true;
  if ((flags & MSG_PEEK) == 0) traffic.rdma_received += count;
  return count;
}

void Connection::try_to_move() {
  const bool is_decided = state_.is_tcp_only || state_.offer != 0 || stream || saved_bytes;
  state_.is_counting = true;
  traffic_until_try_ = is_decided ? kNever : embedder::policy().traffic_before_move;
  if (is_decided || os::Clock::now() < state_.next_offer) return;

  const std::optional<bool> is_active_side = tcp::is_active_side(fd);
  const std::optional<tcp::Endpoints> endpoints = tcp::endpoints(fd);
  if (!is_active_side || !endpoints) {
    // Not yet connected, or shut down. The reason why an earlier move ended says more, and so does one that would have
    // held however early this try had come.
    const Reason why = state_.moves != 0 ? state_.reason : is_on_stdio() ? Reason::stdio : Reason::half_closed;
    if (endpoints) note_refusal(why, true);
    return;
  }
  if (const auto why = obstacle()) return note_refusal(*why, false);
  if (!may_be_reachable(endpoints->peer.address, endpoints->local.address)) {
    return note_refusal(Reason::outside_fabric, true);
  }
  if (is_slow_path(fd, *endpoints)) return note_refusal(Reason::slow_path, false);
  const auto offer = without_exceptions([&] { return UpgradeThread::offer(*this, *endpoints, *is_active_side); });
  if (!offer) return note_refusal(Reason::no_resources, false);
  state_.offer = *offer;
  if (state_.reason == Reason::little_traffic) state_.reason = Reason::under_way;
  traffic_until_try_ = kNever;
}

void Connection::note_refusal(Reason why, bool is_final) {
  state_.offer = 0;
  state_.reason = why;
  state_.is_tcp_only = is_final;
  state_.next_offer = os::Clock::now() + kFirstPauseBetweenOffers * (1 << state_.refusals);
  if (state_.refusals < kMostDoublings) ++state_.refusals;
  traffic_until_try_ = is_final ? kNever : embedder::policy().traffic_before_move;
}

void Connection::withdraw_offer() {
  if (std::exchange(state_.offer, 0) != 0) UpgradeThread::wake();
}

// The peer may never connect. After a move, the reason why that one ended says more.
void Connection::note_listening() {
  if (state_.moves == 0) state_.reason = Reason::no_switch;
}

void Connection::attach(Link& link, const tcp::Endpoints& endpoints, bool is_active_side) {
  if (!sharing.claim()) return note_refusal(Reason::shared, false);
  stream.reset(new (std::nothrow)
                   Stream{link, {fd, is_active_side, sharing.has_claim(), pending_error, sharing}, traffic});
  if (!stream || !Engine::current()->watch(*this)) {
    stream.reset();
    sharing.release_claim(false);
    return note_refusal(Reason::no_resources, false);
  }
  link.connection = this;
  link.record() = {traffic.rdma_sent, traffic.rdma_received, endpoints.local, endpoints.peer, link.qp_number()};
  state_.endpoints = endpoints;
  state_.offer = 0;
  state_.reason = Reason::none;
  state_.has_sent_by_link = false;
  ++state_.moves;
  is_intercepted = has_stream = true;
  for (const auto& watcher : watchers) watcher->on_attach();
  invite_if_possible();
  Engine::current()->resources().schedule(link);
  Engine::current()->wake(this);
  if (sharing.has_claim()) Engine::current()->tick_soon();
}

void Connection::detach(Reason why) {
  Engine& engine = *Engine::current();
  engine.unwatch(*this);
  stream->link.connection = nullptr;
  stream->link.record().qp_number = 0;
  stream.reset();
  sharing.release_claim(saved_bytes != nullptr);
  has_stream = false;
  is_intercepted = saved_bytes != nullptr;
  state_.reason = why;
  restart_count();
  for (const auto& watcher : watchers) watcher->on_detach();
  engine.wake_all();
  UpgradeThread::wake();
  log("returned");
}

void Connection::invite_if_possible() {
  if (stream->in.has_invited() || kernel_readers > 0) [[likely]]
    return;
  if (stream->is_disconnected() || stream->is_leaving()) return;
  if (std::ranges::none_of(watchers, [](const auto& watcher) { return watcher->relies_on_kernel(); })) {
    stream->in.invite();
  }
}

void Connection::note_segment_begun() {
  state_.should_log = true;
  if (!std::exchange(state_.has_sent_by_link, true)) log("moved");
}

short Connection::readiness(short wanted) {
  invite_if_possible();
  const short events = stream->readiness(wanted);
  if (stream->out.is_stalled()) Engine::current()->tick_soon();
  return events;
}

void Connection::dispatch_events(short events) {
  if (events != 0) {
    for (const auto& watcher : watchers) watcher->on_events(events);
    Engine::current()->wake(this);
  }
  if (!stream->is_leaving() && stream->is_drained()) [[unlikely]]
    detach(stream->link.peer_has_left() ? Reason::peer_left : Reason::link_failed);
}

void Connection::begin_hand_over(Reason why) {
  if (stream) stream->begin_to_leave(false);
  if (state_.offer == 0) return;
  withdraw_offer();
  state_.reason = why;
  restart_count();
}

void Connection::finish_hand_over(Reason why) {
  if (stream && stream->is_leaving()) finish_leaving(why, false);
}

void Connection::hand_over(Reason why) {
  begin_hand_over(why);
  finish_hand_over(why);
}

// Other streams make progress meanwhile: the peer may be this process, or be waiting for it in the same way.
void Connection::finish_leaving(Reason why, bool is_closing) {
  Stream::LeaveResult result{};
  for (os::Backoff backoff; (result = stream->continue_leaving(is_closing)) == Stream::LeaveResult::pending;) {
    Engine::current()->progress_scheduled();
    backoff.pause();
  }
  if (result == Stream::LeaveResult::only_in_ring) {
    saved_bytes = UnreadBytes::of_dead_peer(stream->in, traffic);
    if (!saved_bytes) tcp::reset(fd);
  }
  if (result == Stream::LeaveResult::overdue) saved_bytes = UnreadBytes::of_stopped_peer(stream->in);
  detach(why);
}

void Connection::drop_saved_bytes() {
  saved_bytes.reset();
  is_intercepted = false;
  sharing.set_inconsistent(false);
}

bool Connection::replay_unread() {
  if (!state_.endpoints || !replay(fd, state_.endpoints->peer.address, saved_bytes.get(), pending_error != 0))
    return false;
  pending_error = 0;
  state_.is_tcp_only = true;
  drop_saved_bytes();
  return true;
}

// The next reader must not take missing bytes, or a reset that only the switch knows of, for the end of the stream.
void Connection::return_to_kernel(Reason why) {
  begin_to_use();
  hand_over(why);
  for (os::Backoff backoff; saved_bytes && saved_bytes->is_awaited(fd) && !saved_bytes->is_overdue(); backoff.pause()) {
    if (Engine* engine = Engine::current()) engine->poll();
  }
  if (saved_bytes && (saved_bytes->is_awaited(fd) || (saved_bytes->left(fd) != 0 && !replay_unread()))) {
    tcp::reset(fd, Error{ECONNRESET, "its peer is stopped or dead, and its unread bytes cannot be handed over"});
  }
  if (pending_error != 0 && (tcp::unread(fd) == 0 || !replay_unread())) tcp::reset(fd);
}

void Connection::keep_on_tcp(Reason why) {
  return_to_kernel(why);
  if (!std::exchange(state_.is_tcp_only, true)) state_.reason = why;
  sharing.lose_count();
}

void Connection::before_shutdown(int how) {
  const bool ends_reading = how == SHUT_RD || how == SHUT_RDWR;
  if (stream && how == SHUT_WR) stream->shut_down_writing();
  if (stream && ends_reading) hand_over(Reason::half_closed);  // Bytes that come later are best left to the kernel.
  if (stream) return;
  withdraw_offer();  // On a new link, the peer would take a FIN without kHasShutDown for this process's death.
  if (ends_reading) state_.is_tcp_only = true;
}

// The process becomes a passive holder, unless it could use the socket without a call that the switch sees.
void Connection::before_fork() {
  hand_over(Reason::fork);
  sharing.join();
  if (sharing.is_passive || state_.is_tcp_only || saved_bytes || !watchers.empty() ||
      std::ranges::min(descriptors) <= STDERR_FILENO || why_all_stay_on_tcp()) {
    return;
  }
  sharing.is_passive = is_intercepted = true;
  if (!is_in_a_call()) return sharing.take_locks(fd);
  sharing.is_passive = is_intercepted = false;
}

void Connection::after_fork_in_child() {
  sharing.take_locks(fd);
  kernel_readers = kernel_writers = 0;
  traffic.clear();
  state_.moves = 0;
  state_.should_log = false;
  if (!state_.is_tcp_only) state_.reason = Reason::fork;
  restart_count();
}

}  // namespace verbena::stream
