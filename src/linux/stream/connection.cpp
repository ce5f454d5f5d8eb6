#include "linux/stream/connection.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/host.hpp"
#include "linux/stream/journal.hpp"
#include "linux/stream/mover.hpp"
#include "linux/stream/reach.hpp"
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
  connection.traffic_until_review_ = 0;  // The first call starts the count.
  Table::add(descriptor, connection);
  connection.fd = descriptor;
  return connection;
}

void Connection::activate() {
  sharing.activate([] {
    if (Engine* engine = Engine::current()) engine->gather();  // The other process may be waiting for this one too.
  });
  sharing.is_passive = is_diverted = false;
}

void Connection::on_close(int descriptor) {
  if (!descriptors.empty()) {
    // The kernel keeps a closed descriptor in an epoll set while a duplicate is open, and it cannot be taken out.
    if (std::ranges::any_of(watchers, [&](const auto& each) { return each->fd() == descriptor; })) pin(Reason::call);
    if (fd != descriptor) return;
    if (stream) Engine::current()->unwatch(*this);
    fd = descriptors.front();
    if (stream && !Engine::current()->watch(*this)) pin(Reason::no_resources);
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
  if (remainder && remainder->left(fd) != 0 && sharing.is_only_user()) tcp::exchange_linger(fd, tcp::kResetOnClose);
  remainder.reset();
  is_diverted = sharing.is_passive = false;
  ++serial;
  Pool<Connection>::get().give_back(*this);
}

void Connection::log(const char* event) {
  if (!journal::is_open() || !state_.is_worth_a_line) return;
  if (!state_.endpoints) state_.endpoints = tcp::endpoints(fd);  // Empty if it was never connected.
  if (state_.endpoints) journal::write({event, *state_.endpoints, state_.moves, traffic, state_.reason});
}

void Connection::log_closed() {
  log("closed");
  state_.is_worth_a_line = false;
}

void Connection::note_connected() {
  state_.is_worth_a_line = true;
  if (journal::is_open()) state_.endpoints = tcp::endpoints(fd);
  if (host::policy().traffic_before_move == 0) review();
}

void Connection::count_kernel_call(std::atomic<std::uint64_t>& counter, std::size_t bytes) {
  counter.fetch_add(bytes, std::memory_order_relaxed);
  const std::int64_t weight = std::max<std::int64_t>(bytes, host::policy().least_traffic_of_a_call);
  if (traffic_until_review_.fetch_sub(weight, std::memory_order_relaxed) > weight) [[likely]]
    return;
  const Guard guard;
  if (descriptors.empty()) return;
  state_.is_worth_a_line = true;
  if (!state_.endpoints && journal::is_open()) state_.endpoints = tcp::endpoints(fd);
  if (!std::exchange(state_.is_counting, true)) traffic_until_review_ += host::policy().traffic_before_move;
  if (traffic_until_review_ <= 0) review();
}

void Connection::count_afresh() {
  state_.is_counting = false;
  state_.refusals = 0;
  state_.next_offer = {};
  traffic_until_review_ = 0;
}

std::optional<Reason> Connection::obstacle() const {
  if (const auto why = why_none_may_move()) return why;
  if (sharing.is_passive) return Reason::shared;
  if (std::ranges::min(descriptors) <= STDERR_FILENO) return Reason::stdio;
  if (sharing.is_shared() && !sharing.is_only_user()) return Reason::shared;
  if ((fcntl(fd, F_GETFL) & O_ASYNC) != 0 || tcp::option(fd, SOL_SOCKET, SO_RCVLOWAT) != 1) return Reason::option;
  const std::size_t links = Engine::link_count();
  if (links == Adapter::kMaxLinks) return Reason::at_cap;
  if (host::is_near_limit(fd, links)) return Reason::near_limit;
  return std::nullopt;
}

ssize_t Connection::read_remainder(Buffers& into, int flags) {
  if (remainder && remainder->is_needless(fd)) {
    drop_remainder();
    count_afresh();
  }
  const ssize_t count = remainder ? remainder->read(fd, into, flags) : 0;
  if (count <= 0) return count;
  state_.is_worth_a_line = true;
  if ((flags & MSG_PEEK) == 0) traffic.rdma_received += count;
  return count;
}

void Connection::review() {
  const bool is_decided = state_.is_pinned || state_.offer != 0 || stream || remainder;
  state_.is_counting = true;
  traffic_until_review_ = is_decided ? kNever : host::policy().traffic_before_move;
  if (is_decided || os::Clock::now() < state_.next_offer) return;

  const std::optional<bool> is_opener = tcp::is_opener(fd);
  const std::optional<tcp::Endpoints> endpoints = tcp::endpoints(fd);
  if (!is_opener || !endpoints) {
    // Before it is connected, or after the peer has ended it. An earlier reason says more about the latter.
    if (endpoints) note_refusal(state_.moves == 0 ? Reason::half_closed : state_.reason, true);
    return;
  }
  if (const auto why = obstacle()) return note_refusal(*why, false);
  if (!may_be_in_reach(endpoints->peer.address, endpoints->local.address)) {
    return note_refusal(Reason::outside_fabric, true);
  }
  if (is_slow_path(fd, *endpoints)) return note_refusal(Reason::slow_path, false);
  const auto offer = without_exceptions([&] { return Mover::offer(*this, *endpoints, *is_opener); });
  if (!offer) return note_refusal(Reason::no_resources, false);
  state_.offer = *offer;
  if (state_.reason == Reason::little_traffic) state_.reason = Reason::under_way;
  traffic_until_review_ = kNever;
}

void Connection::note_refusal(Reason why, bool is_final) {
  state_.offer = 0;
  state_.reason = why;
  state_.is_pinned = is_final;
  state_.next_offer = os::Clock::now() + kFirstPauseBetweenOffers * (1 << state_.refusals);
  if (state_.refusals < kMostDoublings) ++state_.refusals;
  traffic_until_review_ = is_final ? kNever : host::policy().traffic_before_move;
}

void Connection::withdraw_offer() {
  if (std::exchange(state_.offer, 0) != 0) Mover::wake();
}

// The peer may never connect. After a move, the reason why that one ended says more.
void Connection::note_listening() {
  if (state_.moves == 0) state_.reason = Reason::no_switch;
}

void Connection::attach(Link& link, const tcp::Endpoints& endpoints, bool is_opener) {
  if (!sharing.claim()) return note_refusal(Reason::shared, false);
  stream.reset(new (std::nothrow) Stream{link, {fd, is_opener, sharing.has_claim(), pending_error, sharing}, traffic});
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
  is_diverted = has_stream = true;
  for (const auto& watcher : watchers) watcher->on_attach();
  invite_if_possible();
  Engine::current()->adapter().mark(link);
  Engine::current()->wake(this);
  if (sharing.has_claim()) Engine::current()->tick_soon();
}

void Connection::detach(Reason why) {
  Engine& engine = *Engine::current();
  engine.unwatch(*this);
  stream->link.connection = nullptr;
  stream->link.record().qp_number = 0;
  stream.reset();
  sharing.release_claim(remainder != nullptr);
  has_stream = false;
  is_diverted = remainder != nullptr;
  state_.reason = why;
  count_afresh();
  for (const auto& watcher : watchers) watcher->on_detach();
  engine.wake_all();
  Mover::wake();
  log("returned");
}

void Connection::invite_if_possible() {
  if (stream->in.has_invited() || kernel_readers > 0) [[likely]]
    return;
  if (stream->is_cut_off() || stream->is_leaving()) return;
  if (std::ranges::none_of(watchers, [](const auto& watcher) { return watcher->relies_on_kernel(); })) {
    stream->in.invite();
  }
}

void Connection::note_segment_begun() {
  state_.is_worth_a_line = true;
  if (!std::exchange(state_.has_sent_by_link, true)) log("moved");
}

short Connection::readiness(short wanted) {
  invite_if_possible();
  const short events = stream->readiness(wanted);
  if (stream->out.wants_room()) Engine::current()->tick_soon();
  return events;
}

void Connection::announce(short events) {
  if (events != 0) {
    for (const auto& watcher : watchers) watcher->on_events(events);
    Engine::current()->wake(this);
  }
  if (!stream->is_leaving() && stream->is_spent()) [[unlikely]]
    detach(stream->link.peer_has_left() ? Reason::peer_left : Reason::link_failed);
}

void Connection::begin_hand_over(Reason why) {
  if (stream) stream->begin_to_leave(false);
  if (state_.offer == 0) return;
  withdraw_offer();
  state_.reason = why;
  count_afresh();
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
  Stream::Departure departure{};
  for (os::Backoff backoff; (departure = stream->go_on_leaving(is_closing)) == Stream::Departure::pending;) {
    Engine::current()->attend_to_news();
    backoff.pause();
  }
  if (departure == Stream::Departure::stranded) {
    remainder = Remainder::of_dead_peer(stream->in, traffic);
    if (!remainder) tcp::reset(fd);
  }
  if (departure == Stream::Departure::overdue) remainder = Remainder::in_reserve(stream->in);
  detach(why);
}

void Connection::drop_remainder() {
  remainder.reset();
  is_diverted = false;
  sharing.set_inconsistent(false);
}

bool Connection::replay_unread() {
  if (!state_.endpoints || !replay(fd, state_.endpoints->peer.address, remainder.get(), pending_error != 0))
    return false;
  pending_error = 0;
  state_.is_pinned = true;
  drop_remainder();
  return true;
}

// The next reader must not take missing bytes, or a reset that only the switch knows of, for the end of the stream.
void Connection::return_to_kernel(Reason why) {
  begin_to_use();
  hand_over(why);
  for (os::Backoff backoff; remainder && remainder->is_awaited(fd) && !remainder->is_overdue(); backoff.pause()) {
    if (Engine* engine = Engine::current()) engine->poll();
  }
  if (remainder && (remainder->is_awaited(fd) || (remainder->left(fd) != 0 && !replay_unread()))) {
    tcp::reset(fd, Error{ECONNRESET, "its peer is stopped or dead, and its unread bytes cannot be handed over"});
  }
  if (pending_error != 0 && (tcp::unread(fd) == 0 || !replay_unread())) tcp::reset(fd);
}

void Connection::pin(Reason why) {
  return_to_kernel(why);
  if (!std::exchange(state_.is_pinned, true)) state_.reason = why;
  sharing.lose_count();
}

void Connection::before_shutdown(int how) {
  const bool ends_reading = how == SHUT_RD || how == SHUT_RDWR;
  if (stream && how == SHUT_WR) stream->shut_down_writing();
  if (stream && ends_reading) hand_over(Reason::half_closed);  // Bytes that come later are best left to the kernel.
  if (stream) return;
  withdraw_offer();  // On a new link, the peer would take a FIN without kHasShutDown for this process's death.
  if (ends_reading) state_.is_pinned = true;
}

// The process becomes a passive holder, unless it could use the socket without a call that the switch sees.
void Connection::before_fork() {
  hand_over(Reason::fork);
  sharing.join();
  if (sharing.is_passive || state_.is_pinned || remainder || !watchers.empty() ||
      std::ranges::min(descriptors) <= STDERR_FILENO || why_all_are_pinned()) {
    return;
  }
  sharing.is_passive = is_diverted = true;
  if (!is_in_a_call()) return sharing.take_locks(fd);
  sharing.is_passive = is_diverted = false;
}

void Connection::after_fork_in_child() {
  sharing.take_locks(fd);
  kernel_readers = kernel_writers = 0;
  traffic.clear();
  state_.moves = 0;
  state_.is_worth_a_line = false;
  if (!state_.is_pinned) state_.reason = Reason::fork;
  count_afresh();
}

}  // namespace verbena::stream
