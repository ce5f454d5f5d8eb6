#include "linux/stream/connection.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/holders.hpp"
#include "linux/stream/host.hpp"
#include "linux/stream/journal.hpp"
#include "linux/stream/mover.hpp"
#include "linux/stream/reach.hpp"
#include "linux/stream/sharing.hpp"
#include "report/c_boundary.hpp"

namespace verbena::stream {
namespace {

constexpr std::int64_t kNever = INT64_MAX;
constexpr auto kFirstPauseBetweenOffers = std::chrono::milliseconds{8};
constexpr int kMostDoublings = 9;

}  // namespace

Connection& Connection::open(int descriptor) {
  Connection& connection = Pool<Connection>::get().take();
  connection.state = {};
  connection.pending_error = 0;
  connection.traffic.clear();
  connection.traffic_until_review = 0;  // The first call starts the count.
  Table::add(descriptor, connection);
  connection.fd = descriptor;
  return connection;
}

void Connection::on_close(int descriptor) {
  if (descriptors.empty()) return finish();
  // The kernel keeps a closed descriptor in an epoll set while a twin is open, and there is no way to take it out.
  if (std::ranges::any_of(watchers, [&](const auto& watcher) { return watcher->fd() == descriptor; })) {
    pin(*this, Reason::call);
  }
  if (fd != descriptor) return;
  if (stream) Engine::current()->unwatch(*this);
  fd = descriptors.front();
  if (stream && !Engine::current()->watch(*this)) pin(*this, Reason::no_resources);
}

void Connection::finish() {
  journal::note(journal::Event::closed, *this);
  state.is_worth_a_line = false;
  watchers.clear();
  withdraw_offer();
  if (stream) close_stream(*this);
  if (remainder && remainder->left(fd) != 0 && holders::is_only_user(fd)) tcp::exchange_linger(fd, tcp::kResetOnClose);
  remainder.reset();
  is_diverted = stands_by = false;
  ++serial;
  Pool<Connection>::get().give_back(*this);
}

void Connection::note_connected() {
  state.is_worth_a_line = true;
  if (journal::is_open()) state.endpoints = tcp::endpoints(fd);
  if (host::policy().traffic_before_move == 0) review();
}

void Connection::count_kernel_call(std::atomic<std::uint64_t>& counter, std::size_t bytes) {
  counter.fetch_add(bytes, std::memory_order_relaxed);
  const std::int64_t weight = std::max<std::int64_t>(bytes, host::policy().least_traffic_of_a_call);
  if (traffic_until_review.fetch_sub(weight, std::memory_order_relaxed) > weight) [[likely]]
    return;
  const Guard guard;
  if (descriptors.empty()) return;
  state.is_worth_a_line = true;
  if (!state.endpoints && journal::is_open()) state.endpoints = tcp::endpoints(fd);
  if (!std::exchange(state.is_counting, true)) traffic_until_review += host::policy().traffic_before_move;
  if (traffic_until_review <= 0) review();
}

void Connection::count_afresh() {
  state.is_counting = false;
  state.refusals = 0;
  state.next_offer = {};
  traffic_until_review = 0;
}

std::optional<Reason> Connection::obstacle() const {
  if (const auto why = why_none_may_move()) return why;
  if (stands_by) return Reason::shared;
  if (std::ranges::min(descriptors) <= STDERR_FILENO) return Reason::stdio;
  if (state.inode != 0 && !holders::is_only_user(fd)) return Reason::shared;
  if ((fcntl(fd, F_GETFL) & O_ASYNC) != 0 || tcp::option(fd, SOL_SOCKET, SO_RCVLOWAT) != 1) return Reason::option;
  const std::size_t links = Engine::current() != nullptr ? Engine::current()->adapter().link_count() : 0;
  if (links == Adapter::kMaxLinks) return Reason::at_cap;
  if (host::is_near_limit(fd, links)) return Reason::near_limit;
  return std::nullopt;
}

ssize_t Connection::read_remainder(Buffers& into, int flags) {
  if (remainder && remainder->is_needless(fd)) {
    remainder.reset();
    is_diverted = false;
    if (state.inode != 0) holders::set_unsound(fd, false);
    count_afresh();
  }
  const ssize_t count = remainder ? remainder->read(fd, into, flags) : 0;
  if (count <= 0) return count;
  state.is_worth_a_line = true;
  if ((flags & MSG_PEEK) == 0) traffic.rdma_received += count;
  return count;
}

void Connection::review() {
  const bool is_settled = state.is_pinned || state.offer != 0 || stream || remainder;
  state.is_counting = true;
  traffic_until_review = is_settled ? kNever : host::policy().traffic_before_move;
  if (is_settled || os::Clock::now() < state.next_offer) return;

  const std::optional<bool> is_opener = tcp::is_opener(fd);
  const std::optional<tcp::Endpoints> endpoints = tcp::endpoints(fd);
  if (!is_opener || !endpoints) {
    // Before it is connected, or after the peer has ended it. An earlier reason says more about the latter.
    if (endpoints) note_refusal(state.moves == 0 ? Reason::half_closed : state.reason, true);
    return;
  }
  if (const auto why = obstacle()) return note_refusal(*why, false);
  if (!may_be_in_reach(endpoints->peer.address, endpoints->local.address)) {
    return note_refusal(Reason::outside_fabric, true);
  }
  if (is_slow_path(fd, *endpoints)) return note_refusal(Reason::slow_path, false);
  const auto offer = without_exceptions([&] { return Mover::offer(*this, *endpoints, *is_opener); });
  if (!offer) return note_refusal(Reason::no_resources, false);
  state.offer = *offer;
  if (state.reason == Reason::little_traffic) state.reason = Reason::under_way;
  traffic_until_review = kNever;
}

void Connection::note_refusal(Reason why, bool is_final) {
  state.offer = 0;
  state.reason = why;
  state.is_pinned = is_final;
  state.next_offer = os::Clock::now() + kFirstPauseBetweenOffers * (1 << state.refusals);
  if (state.refusals < kMostDoublings) ++state.refusals;
  traffic_until_review = is_final ? kNever : host::policy().traffic_before_move;
}

void Connection::withdraw_offer() {
  if (std::exchange(state.offer, 0) != 0) Mover::wake();
}

void Connection::attach(Link& link, const tcp::Endpoints& endpoints, bool is_opener) {
  if (!claim(*this)) return note_refusal(Reason::shared, false);
  stream.reset(new (std::nothrow) Stream{link, {fd, is_opener, state.has_claim, pending_error}, traffic});
  if (!stream || !Engine::current()->watch(*this)) {
    stream.reset();
    release_claim(*this);
    return note_refusal(Reason::no_resources, false);
  }
  link.connection = this;
  link.record() = {traffic.rdma_sent, traffic.rdma_received, endpoints.local, endpoints.peer, link.qp_number()};
  state.endpoints = endpoints;
  state.offer = 0;
  state.reason = Reason::none;
  state.has_sent_by_link = false;
  ++state.moves;
  is_diverted = has_stream = true;
  for (const auto& watcher : watchers) watcher->on_attach();
  invite_if_possible();
  Engine::current()->adapter().mark(link);
  Engine::current()->wake(this);
  if (state.has_claim) Engine::current()->tick_soon();
}

void Connection::detach(Reason why) {
  Engine& engine = *Engine::current();
  engine.unwatch(*this);
  stream->link.connection = nullptr;
  stream->link.record().qp_number = 0;
  stream.reset();
  release_claim(*this);
  has_stream = false;
  is_diverted = remainder != nullptr;
  state.reason = why;
  count_afresh();
  for (const auto& watcher : watchers) watcher->on_detach();
  engine.wake_all();
  Mover::wake();
  journal::note(journal::Event::returned, *this);
}

void Connection::invite_if_possible() {
  if (stream->in.has_invited() || kernel_readers > 0) [[likely]]
    return;
  if (stream->is_cut_off() || stream->is_leaving()) return;
  if (std::ranges::none_of(watchers, [](const auto& watcher) { return watcher->relies_on_kernel(); })) {
    stream->in.invite();
  }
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

}  // namespace verbena::stream
