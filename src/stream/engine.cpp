#include "stream/engine.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "stream/connection.hpp"
#include "stream/wait.hpp"

namespace verbena::stream {
namespace {

// A peer announces its own close through the link, so this delays only the news of its death, and bytes on TCP for a
// thread that is spinning.
constexpr auto kBetweenGatherings = std::chrono::microseconds{20};
constexpr timespec kBetweenLooksAtStalls{.tv_nsec = 10'000'000};

Status add_to(int epoll, int fd, std::uint32_t events, void* subject) {
  epoll_event event{.events = events, .data = {.ptr = subject}};
  return checked("epoll_ctl", epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

}  // namespace

Result<Engine*> Engine::open(ibv_context* context, int mover_epoll) {
  std::unique_ptr<Engine> engine{new Engine};
  engine->connections_.reserve(Adapter::kMaxLinks);
  engine->mover_epoll_ = mover_epoll;
  VERBENA_TRY(engine->open_descriptors());
  VERBENA_TRY_LET(adapter, Adapter::open(context));
  engine->adapter_ = std::move(adapter);
  VERBENA_TRY(add_to(engine->fd(), engine->adapter_->channel_fd(), EPOLLIN, engine->adapter_.get()));
  VERBENA_TRY(add_to(mover_epoll, engine->fd(), EPOLLIN, engine.get()));
  const Guard guard;
  engine->arm();
  return current_ = engine.release();
}

Status Engine::open_descriptors() {
  VERBENA_TRY_LET(epoll, own_descriptor(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
  VERBENA_TRY_LET(timer, own_descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create"));
  epoll_ = std::move(epoll);
  timer_ = std::move(timer);
  return add_to(fd(), timer_.get(), EPOLLIN | EPOLLET, &timer_);
}

void Engine::abandon_in_child() {
  const std::unique_ptr<Engine> engine{std::exchange(current_, nullptr)};
  if (engine) engine->adapter_->close_in_child();
}

void Engine::attend_to_marked() {
  while (Link* link = adapter_->take_marked()) {
    if (Connection* connection = link->connection) connection->announce(connection->stream->attend());
  }
}

void Engine::gather() {
  std::array<epoll_event, 64> events;
  const long count = syscall(SYS_epoll_pwait, fd(), events.data(), events.size(), 0, nullptr, 0);
  for (long i = 0; i < count; ++i) {
    void* subject = events[i].data.ptr;
    if (subject == adapter_.get()) {
      adapter_->take_events();
      arm();
    } else if (subject == &timer_) {
      end_stalls();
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
  if (!add_to(fd(), connection.fd, EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET, &connection)) return false;
  connections_.push_back(&connection);
  return true;
}

void Engine::unwatch(Connection& connection) {
  epoll_ctl(fd(), EPOLL_CTL_DEL, connection.fd, nullptr);
  std::erase(connections_, &connection);
}

void Engine::watch_for_stalls() {
  if (std::exchange(timer_is_set_, true)) return;
  const itimerspec once{.it_value = kBetweenLooksAtStalls};
  timerfd_settime(timer_.get(), 0, &once, nullptr);
}

void Engine::end_stalls() {
  timer_is_set_ = false;
  poll();
  const os::Instant now = os::Clock::now();
  for (std::size_t i = connections_.size(); i-- > 0;) {  // Backwards, since announcing may take one out.
    Connection& connection = *connections_[i];
    Outbound& out = connection.stream->out;
    if (!out.wants_room() || connection.stream->is_leaving()) continue;
    if (!out.has_regained_room()) out.end_if_stalled(now);
    out.wants_room() ? watch_for_stalls() : connection.announce(POLLOUT);
  }
}

void Engine::arm() { adapter_->arm(sleepers_ + unseen_waiters_ == 0); }

void Engine::enlist(Waiter& waiter) {
  waiter.next = std::exchange(waiters_, &waiter);
  waiter.is_enlisted = true;
}

void Engine::delist(Waiter& waiter) {
  if (!std::exchange(waiter.is_enlisted, false)) return;
  Waiter** place = &waiters_;
  while (*place != &waiter) place = &(*place)->next;
  *place = waiter.next;
  note_awake(waiter);
  if (watching_ != &waiter) return;
  watching_ = nullptr;
  let_mover_watch(true);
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

void Engine::note_awake(Waiter& waiter) {
  if (std::exchange(waiter.is_sleeping, false)) --sleepers_;
}

void Engine::count_unseen_waiter(int change) {
  unseen_waiters_ += change;
  arm();
  adapter_->poll();
}

void Engine::let_mover_watch(bool watches) {
  epoll_event event{.events = watches ? EPOLLIN : 0U, .data = {.ptr = this}};
  epoll_ctl(mover_epoll_, EPOLL_CTL_MOD, fd(), &event);
}

}  // namespace verbena::stream
