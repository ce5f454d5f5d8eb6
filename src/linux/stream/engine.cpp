#include "linux/stream/engine.hpp"

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "linux/stream/connection.hpp"
#include "linux/stream/wait.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::stream {
namespace {

// A peer announces its own close through the link, so this delays only the news of its death, and bytes on TCP for a
// thread that is spinning.
constexpr auto kBetweenGatherings = std::chrono::microseconds{20};
constexpr itimerspec kBetweenTicks{.it_value = {.tv_nsec = 10'000'000}};
// A thread that has slept is likely to again, and passing the watch to and fro would cost each sleep two calls more.
constexpr itimerspec kLongestWithoutWatch{.it_value = {.tv_nsec = 4'000'000}};
constexpr std::size_t kMostSpareBells = 32;

Result<os::Fd> make_timer() {
  return os::make_fd("timerfd_create", timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
}

}  // namespace

Result<os::Fd> make_epoll() { return os::make_fd("epoll_create1", epoll_create1, EPOLL_CLOEXEC); }

Status add_to_epoll(int epoll, int fd, std::uint32_t events, void* subject) {
  epoll_event event{.events = events, .data = {.ptr = subject}};
  return checked("epoll_ctl", epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

Status Engine::open(ibv_context* context, int mover_epoll) {
  std::unique_ptr<Engine> engine{new Engine};
  engine->connections_.reserve(Adapter::kMaxLinks);
  engine->spare_bells_.reserve(kMostSpareBells);
  engine->mover_epoll_ = mover_epoll;
  if (const Status opened = engine->open_parts(context); !opened) {
    engine->adapter_.close();
    return opened;
  }
  const Guard guard;
  engine->arm();
  current_ = engine.release();
  return {};
}

Status Engine::open_parts(ibv_context* context) {
  for (os::Fd* each : {&epoll_, &all_news_, &timer_, &watch_timer_}) {
    VERBENA_TRY_LET(made, each == &epoll_ || each == &all_news_ ? make_epoll() : make_timer());
    *each = std::move(made);
  }
  VERBENA_TRY(add_to_epoll(fd(), timer_.get(), EPOLLIN | EPOLLET, &timer_));
  VERBENA_TRY(add_to_epoll(all_news_.get(), fd(), EPOLLIN, this));
  VERBENA_TRY(add_to_epoll(mover_epoll_, watch_timer_.get(), EPOLLIN | EPOLLET, &watch_timer_));
  VERBENA_TRY(add_to_epoll(mover_epoll_, all_news_.get(), EPOLLIN, &all_news_));
  VERBENA_TRY(adapter_.open(context));
  return add_to_epoll(all_news_.get(), adapter_.channel_fd(), EPOLLIN, nullptr);
}

void Engine::close() {
  Guard guard;
  const std::unique_ptr<Engine> engine{std::exchange(current_, nullptr)};
  guard.unlock();
  if (engine) engine->adapter_.close();
}

void Engine::after_fork_in_child() {
  const std::unique_ptr<Engine> engine{std::exchange(current_, nullptr)};
  if (!engine) return;
  engine->adapter_.close_in_child();
  for (Waiter* waiter = engine->waiters_; waiter != nullptr; waiter = waiter->next) waiter->bell.close();
}

void Engine::attend_to_marked() {
  while (Link* link = adapter_.take_marked()) {
    if (Connection* connection = link->connection) connection->announce(connection->stream->attend());
  }
}

void Engine::take_completion_event() {
  adapter_.take_events();
  arm();
  poll();
}

void Engine::serve(const void* subject) {
  if (subject == &watch_timer_) {
    watch_timer_is_set_ = false;
    return let_mover_watch(watching_ == nullptr);
  }
  std::array<epoll_event, 2> events;
  const long count = syscall(SYS_epoll_pwait, all_news_.get(), events.data(), events.size(), 0, nullptr, 0);
  for (long i = 0; i < count; ++i) events[i].data.ptr == this ? gather() : take_completion_event();
}

void Engine::gather() {
  std::array<epoll_event, 64> events;
  const long count = syscall(SYS_epoll_pwait, fd(), events.data(), events.size(), 0, nullptr, 0);
  for (long i = 0; i < count; ++i) {
    void* subject = events[i].data.ptr;
    if (subject == &timer_) {
      tick();
    } else if (auto* connection = static_cast<Connection*>(subject); connection->stream) {
      connection->announce(connection->stream->attend_to_tcp(static_cast<short>(events[i].events)));
    }
  }
  poll();
  gathered_ = os::Clock::now();
}

bool Engine::gather_if_due(os::Instant now) {
  if (now - gathered_ < kBetweenGatherings) return false;
  gather();
  return true;
}

bool Engine::watch(Connection& connection) {
  if (!add_to_epoll(fd(), connection.fd, EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET, &connection))
    return false;
  connections_.push_back(&connection);
  return true;
}

void Engine::unwatch(Connection& connection) {
  epoll_ctl(fd(), EPOLL_CTL_DEL, connection.fd, nullptr);
  std::erase(connections_, &connection);
}

void Engine::tick_soon() {
  if (!std::exchange(timer_is_set_, true)) timerfd_settime(timer_.get(), 0, &kBetweenTicks, nullptr);
}

void Engine::tick() {
  timer_is_set_ = false;
  poll();
  const os::Instant now = os::Clock::now();
  // Backwards, since some may be taken out meanwhile.
  for (std::size_t i = connections_.size(); (i = std::min(i, connections_.size())) > 0;) {
    Connection& connection = *connections_[--i];
    if (connection.stream->is_leaving()) continue;
    if (connection.sharing.should_release_claim(connection.traffic.total(), now)) connection.hand_over(Reason::shared);
    if (connection.sharing.has_claim()) tick_soon();
    if (!connection.stream || !connection.stream->out.wants_room()) continue;
    Outbound& out = connection.stream->out;
    if (!out.has_regained_room()) out.end_if_stalled(now);
    out.wants_room() ? tick_soon() : connection.announce(POLLOUT);
  }
}

void Engine::arm() { adapter_.arm(sleepers_ + unseen_waiters_ == 0); }

void Engine::enlist(Waiter& waiter) {
  delist(waiter);  // The handler of a signal that was not seen may be the caller.
  waiter.next = std::exchange(waiters_, &waiter);
  waiter.is_enlisted = true;
}

void Engine::delist(Waiter& waiter) {
  if (!std::exchange(waiter.is_enlisted, false)) return;
  Waiter** place = &waiters_;
  while (*place != &waiter) place = &(*place)->next;
  *place = waiter.next;
  note_awake(waiter);
  waiter.own_entries = {};
  if (waiter.bell.fd() >= 0 && spare_bells_.size() < kMostSpareBells) spare_bells_.push_back(std::move(waiter.bell));
  waiter.bell.close();
  if (watching_ != &waiter) return;
  watching_ = nullptr;
  if (sleepers_ + unseen_waiters_ > 0) return let_mover_watch(true);
  if (!std::exchange(watch_timer_is_set_, true)) timerfd_settime(watch_timer_.get(), 0, &kLongestWithoutWatch, nullptr);
}

void Engine::wake(const void* subject) {
  for (Waiter* waiter = waiters_; waiter != nullptr; waiter = waiter->next) {
    if (waiter->subject == subject || waiter->subject == nullptr) waiter->wake();
  }
}

void Engine::wake_all() {
  for (Waiter* waiter = waiters_; waiter != nullptr; waiter = waiter->next) waiter->wake();
}

bool Engine::prepare_to_sleep(Waiter& waiter) {
  if (!std::exchange(waiter.is_sleeping, true)) ++sleepers_;
  if (watching_ == nullptr) {
    watching_ = &waiter;
    let_mover_watch(false);
  }
  arm();
  poll();
  return watching_ == &waiter;
}

bool Engine::lend_bell(Waiter& waiter) {
  if (waiter.bell.fd() >= 0) return true;
  if (spare_bells_.empty()) return static_cast<bool>(waiter.bell.open());
  waiter.bell = std::move(spare_bells_.back());
  spare_bells_.pop_back();
  waiter.bell.clear();
  return true;
}

void Engine::note_awake(Waiter& waiter) {
  if (std::exchange(waiter.is_sleeping, false)) --sleepers_;
}

void Engine::count_unseen_waiter(int change) {
  unseen_waiters_ += change;
  let_mover_watch(watching_ == nullptr);
  arm();
  adapter_.poll();
}

void Engine::let_mover_watch(bool watches) {
  if (std::exchange(mover_watches_, watches) == watches) return;
  epoll_event event{.events = watches ? EPOLLIN : 0U, .data = {.ptr = &all_news_}};
  epoll_ctl(mover_epoll_, EPOLL_CTL_MOD, all_news_.get(), &event);
}

}  // namespace verbena::stream
