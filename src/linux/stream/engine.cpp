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

// A peer announces a close through the link, so this delays only noticing its death, and bytes on TCP while spinning.
constexpr auto kSocketPollInterval = std::chrono::microseconds{20};
constexpr itimerspec kTickInterval{.it_value = {.tv_nsec = 10'000'000}};
// How long after the leader wakes the upgrade thread takes over. A thread that has slept is likely to sleep again, and
// changing the leader each time would cost each sleep two more system calls.
constexpr itimerspec kLeaderlessTimeout{.it_value = {.tv_nsec = 4'000'000}};
constexpr std::size_t kMostSpareWakeups = 32;

Result<os::Fd> make_timer() {
  return os::make_fd("timerfd_create", timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
}

}  // namespace

Result<os::Fd> make_epoll() { return os::make_fd("epoll_create1", epoll_create1, EPOLL_CLOEXEC); }

Status add_to_epoll(int epoll, int fd, std::uint32_t events, void* subject) {
  epoll_event event{.events = events, .data = {.ptr = subject}};
  return checked("epoll_ctl", epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

Status Engine::open(ibv_context* context, int thread_epoll) {
  std::unique_ptr<Engine> engine{new Engine};
  engine->connections_.reserve(LinkResources::kMaxLinks);
  engine->spare_wakeups_.reserve(kMostSpareWakeups);
  engine->thread_epoll_ = thread_epoll;
  if (const Status opened = engine->open_parts(context); !opened) {
    engine->resources_.close();
    return opened;
  }
  const GlobalLock lock;
  engine->arm();
  current_ = engine.release();
  return {};
}

Status Engine::open_parts(ibv_context* context) {
  for (os::Fd* each : {&epoll_, &outer_epoll_, &timer_, &leader_timer_}) {
    VERBENA_TRY_LET(made, each == &epoll_ || each == &outer_epoll_ ? make_epoll() : make_timer());
    *each = std::move(made);
  }
  VERBENA_TRY(add_to_epoll(fd(), timer_.get(), EPOLLIN | EPOLLET, &timer_));
  VERBENA_TRY(add_to_epoll(outer_epoll_.get(), fd(), EPOLLIN, this));
  VERBENA_TRY(add_to_epoll(thread_epoll_, leader_timer_.get(), EPOLLIN | EPOLLET, &leader_timer_));
  VERBENA_TRY(add_to_epoll(thread_epoll_, outer_epoll_.get(), EPOLLIN, &outer_epoll_));
  VERBENA_TRY(resources_.open(context));
  return add_to_epoll(outer_epoll_.get(), resources_.channel_fd(), EPOLLIN, nullptr);
}

void Engine::close() {
  GlobalLock lock;
  const std::unique_ptr<Engine> engine{std::exchange(current_, nullptr)};
  lock.unlock();
  if (engine) engine->resources_.close();
}

void Engine::after_fork_in_child() {
  const std::unique_ptr<Engine> engine{std::exchange(current_, nullptr)};
  if (!engine) return;
  engine->resources_.close_in_child();
  for (Waiter* waiter = engine->waiters_; waiter != nullptr; waiter = waiter->next) waiter->wakeup.close();
}

void Engine::run_scheduled() {
  while (Link* link = resources_.take_scheduled()) {
    if (Connection* connection = link->connection) connection->dispatch_events(connection->stream->progress());
  }
}

void Engine::take_completion_event() {
  resources_.take_events();
  arm();
  poll();
}

void Engine::serve(const void* subject) {
  if (subject == &leader_timer_) {
    leader_timer_is_set_ = false;
    return let_thread_lead(leader_ == nullptr);
  }
  std::array<epoll_event, 2> events;
  const long count = syscall(SYS_epoll_pwait, outer_epoll_.get(), events.data(), events.size(), 0, nullptr, 0);
  for (long i = 0; i < count; ++i) events[i].data.ptr == this ? poll_sockets() : take_completion_event();
}

void Engine::poll_sockets() {
  std::array<epoll_event, 64> events;
  const long count = syscall(SYS_epoll_pwait, fd(), events.data(), events.size(), 0, nullptr, 0);
  for (long i = 0; i < count; ++i) {
    void* subject = events[i].data.ptr;
    if (subject == &timer_) {
      tick();
    } else if (auto* connection = static_cast<Connection*>(subject); connection->stream) {
      connection->dispatch_events(connection->stream->on_tcp_events(static_cast<short>(events[i].events)));
    }
  }
  poll();
  sockets_polled_at_ = os::Clock::now();
}

bool Engine::poll_sockets_if_due(os::Instant now) {
  if (now - sockets_polled_at_ < kSocketPollInterval) return false;
  poll_sockets();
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
  if (!std::exchange(timer_is_set_, true)) timerfd_settime(timer_.get(), 0, &kTickInterval, nullptr);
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
    if (!connection.stream || !connection.stream->out.is_stalled()) continue;
    Outbound& out = connection.stream->out;
    if (!out.has_regained_room()) out.end_if_stalled(now);
    out.is_stalled() ? tick_soon() : connection.dispatch_events(POLLOUT);
  }
}

void Engine::arm() { resources_.arm(sleepers_ + external_waiters_ == 0); }

void Engine::add_waiter(Waiter& waiter) {
  remove_waiter(waiter);  // It is still registered if the caller is a signal handler that the switch has not wrapped.
  waiter.next = std::exchange(waiters_, &waiter);
  waiter.is_registered = true;
}

void Engine::remove_waiter(Waiter& waiter) {
  if (!std::exchange(waiter.is_registered, false)) return;
  Waiter** place = &waiters_;
  while (*place != &waiter) place = &(*place)->next;
  *place = waiter.next;
  note_awake(waiter);
  waiter.own_entries = {};
  if (waiter.wakeup.fd() >= 0 && spare_wakeups_.size() < kMostSpareWakeups)
    spare_wakeups_.push_back(std::move(waiter.wakeup));
  waiter.wakeup.close();
  if (leader_ != &waiter) return;
  leader_ = nullptr;
  if (sleepers_ + external_waiters_ > 0) return let_thread_lead(true);
  if (!std::exchange(leader_timer_is_set_, true)) timerfd_settime(leader_timer_.get(), 0, &kLeaderlessTimeout, nullptr);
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
  if (leader_ == nullptr) {
    leader_ = &waiter;
    let_thread_lead(false);
  }
  arm();
  poll();
  return leader_ == &waiter;
}

bool Engine::lend_wakeup(Waiter& waiter) {
  if (waiter.wakeup.fd() >= 0) return true;
  if (spare_wakeups_.empty()) return static_cast<bool>(waiter.wakeup.open());
  waiter.wakeup = std::move(spare_wakeups_.back());
  spare_wakeups_.pop_back();
  waiter.wakeup.clear();
  return true;
}

void Engine::note_awake(Waiter& waiter) {
  if (std::exchange(waiter.is_sleeping, false)) --sleepers_;
}

void Engine::count_external_waiter(int change) {
  external_waiters_ += change;
  let_thread_lead(leader_ == nullptr);
  arm();
  resources_.poll();
}

void Engine::let_thread_lead(bool is_leader) {
  if (std::exchange(thread_is_leader_, is_leader) == is_leader) return;
  epoll_event event{.events = is_leader ? EPOLLIN : 0U, .data = {.ptr = &outer_epoll_}};
  epoll_ctl(thread_epoll_, EPOLL_CTL_MOD, outer_epoll_.get(), &event);
}

}  // namespace verbena::stream
