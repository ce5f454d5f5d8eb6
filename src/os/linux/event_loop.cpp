#include "os/event_loop.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "os/backoff.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::os {

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
  VERBENA_TRY_LET(epoll, make_fd("epoll_create1", epoll_create1, EPOLL_CLOEXEC));
  return std::unique_ptr<EventLoop>{new EventLoop{std::move(epoll)}};
}

Status EventLoop::watch(int fd, Handler on_ready) {
  const std::scoped_lock lock{handlers_mutex_};
  handlers_[fd] = std::make_shared<Handler>(std::move(on_ready));
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return {};
  const Error error = Error::from_errno("epoll_ctl");
  handlers_.erase(fd);
  return error;
}

Status EventLoop::watch_for_writing(int fd, bool wanted) {
  epoll_event event{.events = wanted ? EPOLLIN | EPOLLOUT : std::uint32_t{EPOLLIN}, .data = {.fd = fd}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) != 0) return Error::from_errno("epoll_ctl");
  return {};
}

void EventLoop::unwatch(int fd) {
  const std::scoped_lock lock{handlers_mutex_};
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  handlers_.erase(fd);
}

std::shared_ptr<EventLoop::Handler> EventLoop::handler_of(int fd) {
  const std::scoped_lock lock{handlers_mutex_};
  const auto found = handlers_.find(fd);
  return found == handlers_.end() ? nullptr : found->second;
}

std::unique_lock<Mutex<LockRank::service_thread>> EventLoop::pause() {
  for (Backoff backoff; waits_to_dispatch_.load();) backoff.pause();
  return std::unique_lock{dispatching_};
}

void EventLoop::run_once() {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
  for (int i = 0; i < count; ++i) {
    waits_to_dispatch_.store(true);
    const std::scoped_lock lock{dispatching_};
    waits_to_dispatch_.store(false);
    if (const auto handler = handler_of(events[i].data.fd)) (*handler)();
  }
}

Result<std::unique_ptr<Timer>> Timer::create(EventLoop& loop, EventLoop::Handler on_expiry) {
  VERBENA_TRY_LET(fd, make_fd("timerfd_create", timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  VERBENA_TRY(loop.watch(fd.get(), [raw = fd.get(), handler = std::move(on_expiry)] {
    std::uint64_t expiries = 0;
    if (read(raw, &expiries, sizeof expiries) > 0) handler();
  }));
  return std::unique_ptr<Timer>{new Timer{loop, std::move(fd)}};
}

Timer::~Timer() { loop_.unwatch(fd_.get()); }

void Timer::set(Instant deadline) {
  // Zero would disarm the timer.
  const auto nanoseconds = std::max<std::int64_t>(std::chrono::nanoseconds{deadline.time_since_epoch()}.count(), 1);
  const itimerspec setting{.it_value = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000}};
  timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Timer::cancel() {
  const itimerspec never{};
  timerfd_settime(fd_.get(), 0, &never, nullptr);
}

}  // namespace verbena::os
