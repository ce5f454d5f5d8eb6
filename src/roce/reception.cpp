#include "roce/reception.hpp"

#include "os/backoff.hpp"
#include "report/c_boundary.hpp"

namespace verbena::roce {
namespace {

using namespace std::chrono_literals;

// Going to sleep and being woken costs both ends more than waiting this long for the next datagram.
constexpr auto kLinger = 50us;
constexpr auto kLongestHandler = 2ms;  // The service thread's other work gets its turn.
// The service thread may be what keeps the program from polling, by taking its core or the turn that its post needs.
constexpr auto kTimeSlice = 6ms;
constexpr int kMostReadsToSettle = 256;

// An ACK that rides behind an answer was owed before that was posted, and its completion should come first too.
void put_ack_first(std::span<udp::Received> packets) {
  if (packets.size() < 2 || packets.back().packet.function != wire::Function::acknowledge) return;
  auto first = packets.end() - 1;
  while (first != packets.begin() && (first - 1)->packet.is_request()) --first;
  std::rotate(first, packets.end() - 1, packets.end());
}

}  // namespace

Reception::Reception(Station& station, udp::Receiver receiver)
    : station_(station),
      sockets_(station.device().process.session().udp_port()->sockets()),
      receiver_(std::move(receiver)),
      dispatcher_(station) {}

Status Reception::start() {
  station_.device().process.session().udp_port()->set_client(*this);
  VERBENA_TRY(station_.start([this] { device::on_service_thread([this] { on_tick(); }); }));
  return watch();
}

Status Reception::watch() {
  for (udp::Socket& socket : sockets_) {
    const Status watched = station_.device().process.session().loop().watch(
        socket.fd(), [this, &socket] { device::on_service_thread([&] { on_readable(socket); }); });
    if (!watched) unwatch();
    VERBENA_TRY(watched);
  }
  is_watching_.store(true);
  return {};
}

void Reception::unwatch() {
  is_watching_.store(false);
  for (const udp::Socket& socket : sockets_) station_.device().process.session().loop().unwatch(socket.fd());
}

void Reception::keep_watch() {
  vigil_.on_need_for_service();
  if (is_watching_.load()) return;
  if (const Status watched = watch(); !watched) report(Error{0, "packets will be served late"}, watched.error());
}

Reception::Batch Reception::receive(udp::Socket& socket, Dispatcher::Origin origin) {
  Batch batch{.datagrams = receiver_.read(socket)};
  if (batch.datagrams == 0) return batch;
  dispatcher_.begin_batch(origin, os::Clock::now());
  for (std::size_t datagram = 0; datagram < batch.datagrams; ++datagram) take(receiver_.open(datagram), batch);
  end_batch();
  return batch;
}

void Reception::take(std::span<udp::Received> packets, Batch& batch) {
  put_ack_first(packets);
  batch.promises_more |= packets.size() > 2;
  std::optional<Station::Turn> turn{std::in_place, station_};
  for (const udp::Received& received : packets) {
    const wire::Packet& packet = received.packet;
    if (packet.is_request()) {
      batch.has_one_sided |= packet.function != wire::Function::send;
      // After a READ or an atomic the program here has nothing to do that lingering could delay.
      batch.promises_more |= !packet.is_last || packet.function > wire::Function::write;
      if (station_.has_news()) {  // Completions keep the order of their packets.
        turn.reset();
        station_.resume_waiting_work();
        turn.emplace(station_);
      }
    }
    dispatcher_.dispatch(received);
  }
}

void Reception::end_batch() {
  {
    const Station::Turn turn{station_};
    station_.note_traffic();
    station_.acknowledgements().end_batch(os::Clock::now());
  }
  station_.resume_waiting_work();
  if (const auto complaint = receiver_.take_icrc_complaint()) report(Error{0, "dropping packets"}, *complaint);
}

void Reception::receive_multicast(
    udp::Socket& socket, const std::function<void(const udp::Received&, const MemberVisitor&)>& for_each_member) {
  const std::size_t datagrams = receiver_.read(socket);
  dispatcher_.begin_batch(Dispatcher::Origin::socket, os::Clock::now());
  for (std::size_t datagram = 0; datagram < datagrams; ++datagram) {
    const std::span<const udp::Received> packets = receiver_.open(datagram);
    const Station::Turn turn{station_};
    for (const udp::Received& received : packets) {
      if (received.packet.service != wire::Service::ud || received.packet.dest_qp != device::kMulticastQpNumber) {
        station_.counters().add(shm::Counter::dropped_no_qp);
        continue;
      }
      for_each_member(received, [&](std::uint32_t qp_number) { dispatcher_.dispatch_to(qp_number, received); });
    }
  }
  end_batch();
}

void Reception::on_forwarded(const wire::Envelope& envelope, std::span<const std::byte> bytes) {
  device::on_service_thread([&] {
    const auto parsed = wire::parse(bytes);
    if (!parsed) return;
    const std::scoped_lock lock{mutex_};
    udp::Received received{&envelope, bytes, parsed->packet, parsed->payload};
    Batch batch;
    dispatcher_.begin_batch(Dispatcher::Origin::forwarded, os::Clock::now());
    take({&received, 1}, batch);
    end_batch();
  });
}

void Reception::count_overflows() {
  for (udp::Socket& socket : sockets_)
    station_.counters().add(shm::Counter::dropped_socket_full, socket.take_overflows());
}

void Reception::do_chores(bool has_nothing_to_do) {
  const os::Instant now = os::Clock::now();
  const bool releases = has_nothing_to_do && station_.holds_back();
  if (releases || station_.has_timer_due(now)) {
    const Station::Turn turn{station_};
    if (releases) {
      station_.send_gathered(now);
      station_.acknowledgements().send_all();
    }
    station_.run_timers(now);
  }
  station_.resume_waiting_work();
}

// The one that last had packets, and one of the others in turn.
inline bool Reception::poll_sockets() {
  const auto brings_packets = [this](std::size_t socket) {
    return receive(sockets_[socket], Dispatcher::Origin::poll).datagrams != 0;
  };
  const bool is_still_busy = brings_packets(busy_socket_);
  if (++other_socket_ == sockets_.size()) other_socket_ = 0;
  if (other_socket_ == busy_socket_ || !brings_packets(other_socket_)) return is_still_busy;
  if (!is_still_busy) busy_socket_ = other_socket_;
  return true;
}

void Reception::poll() {
  polls_.store(polls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock) return;
  const bool has_received = poll_sockets();
  do_chores(!has_received);
  if (!has_received) return;
  expects_sleep_.exchange(false) ? vigil_.on_need_for_service() : vigil_.on_batch_for_poll();
  if (is_watching_.load(std::memory_order_relaxed) && vigil_.may_leave_to_polls()) unwatch();
}

void Reception::expect_sleep() {
  expects_sleep_.store(true);
  if (is_watching_.load()) return;
  const std::scoped_lock lock{mutex_};
  keep_watch();
}

void Reception::on_readable(udp::Socket& socket) {
  const std::uint32_t polls = polls_.load(std::memory_order_relaxed);
  const os::Instant woken = os::Clock::now();
  const bool has_poller = std::exchange(polls_at_wake_, polls) != polls;
  if (has_poller || station_.has_waiters()) program_seen_ = woken;
  for (os::Instant until = woken;;) {
    const std::scoped_lock lock{mutex_};
    const Batch batch = receive(socket);
    if (batch.datagrams != 0) {
      const bool was_needed =
          expects_sleep_.exchange(false) || woken - program_seen_ > kTimeSlice || batch.has_one_sided;
      was_needed ? vigil_.on_need_for_service() : vigil_.on_batch_for_poll();
      if (is_watching_.load() && vigil_.may_leave_to_polls()) {
        polls_at_tick_ = polls - 1;  // The next tick may come before the program has run.
        return unwatch();
      }
    }
    do_chores(false);
    const os::Instant now = os::Clock::now();
    if (batch.promises_more && batch.has_one_sided && !has_poller)
      until = std::min(now + kLinger, woken + kLongestHandler);
    if (now >= until) return;
  }
}

bool Reception::receive_all_waiting() {
  bool has_received = false;
  for (udp::Socket& socket : sockets_) {
    for (int reads = 0; reads < kMostReadsToSettle && receive(socket).datagrams != 0; ++reads) has_received = true;
  }
  return has_received;
}

void Reception::on_tick() {
  const std::uint32_t polls = polls_.load(std::memory_order_relaxed);
  // One poll that sends a whole window can outlast a tick.
  const bool has_poller = std::exchange(polls_at_tick_, polls) != polls || !std::unique_lock{mutex_, std::try_to_lock};
  if (!has_poller || station_.is_about_to_rest()) {
    const std::scoped_lock lock{mutex_};
    // Before the timers: what they wait for may have come.
    if (is_watching_.load()) {
      for (udp::Socket& socket : sockets_) receive(socket);
    } else {
      keep_watch();
      if (receive_all_waiting()) vigil_.on_neglected_batch();
    }
    do_chores(false);
  }
  {
    const Station::Turn turn{station_};
    const os::Instant now = os::Clock::now();
    station_.send_gathered(now);
    station_.acknowledgements().send_overdue(now);
    dispatcher_.xrc_claims().sweep();
    count_overflows();
    station_.schedule_next_tick(now, !dispatcher_.xrc_claims().is_empty() || !is_watching_.load());
  }
  station_.resume_waiting_work();
}

std::unique_lock<std::mutex> Reception::settle() {
  std::unique_lock lock{mutex_};
  receive_all_waiting();
  do_chores(true);
  return lock;
}

// exit() may have been called from a signal handler, in the middle of a turn that will then never end.
void Reception::before_exit() {
  const os::Instant until = os::Clock::now() + 100ms;
  for (os::Backoff backoff; !station_.is_free(); backoff.pause()) {
    if (os::Clock::now() > until) return;
  }
  const Station::Turn turn{station_};
  station_.acknowledgements().send_all();
  Outlet& outlet = station_.outlet();
  for (outlet.flush(); outlet.next_due() != os::Instant::max(); outlet.flush()) {
    os::sleep_for(std::max(outlet.next_due() - os::Clock::now(), os::Duration{}));
  }
  count_overflows();
}

}  // namespace verbena::roce
