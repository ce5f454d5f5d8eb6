#include "linux/sockets/epoll_set.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "linux/stream/engine.hpp"
#include "linux/stream/polling.hpp"

namespace verbena::sockets {
namespace {

using stream::Connection;
using stream::Engine;
using stream::GlobalLock;
using stream::Pool;
using stream::Table;
using stream::Timeout;

// The data of the set's own event: not a valid pointer, and not a number that a program would choose.
constexpr std::uint64_t kWakeupData = 0xb7e1'5162'8aed'2a6b;

int without_wakeups(std::span<epoll_event> events) {
  const auto wakeups =
      std::ranges::remove_if(events, [](const epoll_event& event) { return event.data.u64 == kWakeupData; });
  return static_cast<int>(events.size() - wakeups.size());
}

}  // namespace

// A connection's entry in the interest list of an epoll instance. It is in the kernel's list while the connection has
// no stream, and otherwise the EpollSet emulates it.
class Interest final : public stream::Watcher {
 public:
  Interest(EpollSet& own_set, Connection& connection, int fd, const epoll_event& event)
      : set(own_set), connection_(connection), fd_(fd), event_(event) {}
  ~Interest() override {
    if (is_emulated_) set.remove_emulated(*this);
  }
  static Interest& of(const std::unique_ptr<stream::Watcher>& watcher) { return static_cast<Interest&>(*watcher); }

  int fd() const override { return fd_; }
  bool relies_on_kernel() const override { return !is_emulated_; }
  const epoll_event& event() const { return event_; }

  // The kernel does not say whether a one-shot has fired, so that stays where it is until the program arms it again.
  void on_attach() override {
    if ((event_.events & EPOLLONESHOT) == 0) take_from_kernel();
  }

  // Each returns whether it is emulated now.
  bool emulate() {
    is_emulated_ = set.add_emulated();
    if (is_emulated_) set.queue(*this);
    return is_emulated_;
  }

  bool take_from_kernel() {
    if (!emulate()) return false;
    if (set.control_kernel(EPOLL_CTL_DEL, fd_, nullptr) != 0) is_armed_ = false;  // A forked process has removed it.
    return true;
  }

  void on_detach() override {
    if (!std::exchange(is_emulated_, false)) return;
    epoll_event event{.events = is_armed_ ? event_.events : EPOLLONESHOT, .data = event_.data};
    set.control_kernel(EPOLL_CTL_ADD, fd_, &event);
    set.remove_emulated(*this);
  }

  void on_events(short events) override {
    const auto new_events = static_cast<std::uint16_t>(stream::with_synonyms(events));
    if (is_emulated_ && is_armed_ && (new_events & (event_.events | EPOLLERR | EPOLLHUP)) != 0) set.queue(*this);
  }

  void change(const epoll_event& event) {
    event_ = event;
    is_armed_ = true;
    if (is_emulated_) set.queue(*this);
  }

  std::uint32_t ready_events() {
    if (!is_armed_ || connection_.stream->is_leaving()) return 0;
    return static_cast<std::uint16_t>(stream::events_for(connection_, static_cast<short>(event_.events)));
  }

  // Once epoll_wait() has reported it. Returns whether it stays in the ready list.
  bool note_reported() {
    if ((event_.events & EPOLLONESHOT) != 0) is_armed_ = false;
    return (event_.events & (EPOLLONESHOT | EPOLLET)) == 0;
  }

  EpollSet& set;
  IntrusiveList<Interest>::Hook in_ready_list{*this};

 private:
  Connection& connection_;
  int fd_;
  epoll_event event_;
  bool is_emulated_ = false;
  bool is_armed_ = true;
};

EpollSet* EpollSet::from(Entry* entry) {
  return entry != nullptr && entry->kind == Kind::poll_set ? static_cast<EpollSet*>(entry) : nullptr;
}

void EpollSet::follow(int fd) {
  if (stream::is_internal_call()) return;
  const GlobalLock lock;
  Table::try_to_add(fd, [&] { Table::add(fd, Pool<EpollSet>::get().take()); });
}

void EpollSet::on_close(int) {
  if (!descriptors.empty()) return;
  if (std::exchange(has_interests_, false)) {
    Connection::for_each([this](Connection& connection) {
      std::erase_if(connection.watchers, [this](const auto& watcher) { return &Interest::of(watcher).set == this; });
    });
  }
  wakeup_.close();
  holds_sets_ = is_nested_ = false;
  ++serial_;
  Pool<EpollSet>::get().give_back(*this);
}

int EpollSet::control_kernel(int operation, int fd, epoll_event* event) const {
  return epoll_ctl(descriptors.front(), operation, fd, event) == 0 ? 0 : errno;
}

int EpollSet::control(int set_fd, int operation, int fd, epoll_event* event, stream::Call plain) {
  stream::Entry* const target = Table::find(fd);
  if (target == nullptr || target->kind == Kind::listener) return plain();
  GlobalLock lock;
  EpollSet* const set = from(Table::at(set_fd));
  Connection* const connection = Connection::use(fd);
  int error = 0;
  if (set != nullptr && connection != nullptr && (event != nullptr || operation == EPOLL_CTL_DEL)) {
    error = set->control(*connection, operation, fd, event);
  } else if (plain() != 0) {
    error = errno;
  } else if (connection != nullptr) {
    connection->keep_on_tcp(stream::Reason::call);  // The instance came from another program.
  } else if (EpollSet* inner = from(Table::at(fd))) {
    inner->note_nested();
    if (set != nullptr) set->holds_sets_ = true;
  }
  lock.unlock();
  return stream::libc_result(-error);
}

// 0, or an errno value.
int EpollSet::control(Connection& connection, int operation, int fd, const epoll_event* given) {
  epoll_event event = operation != EPOLL_CTL_DEL ? *given : epoll_event{};
  auto& watchers = connection.watchers;
  const auto known = std::ranges::find_if(
      watchers, [&](const auto& each) { return each->fd() == fd && &Interest::of(each).set == this; });
  Interest* interest = known != watchers.end() ? &Interest::of(*known) : nullptr;
  const bool is_exclusive = (event.events & EPOLLEXCLUSIVE) != 0;

  if (interest != nullptr && !interest->relies_on_kernel()) {
    if (operation == EPOLL_CTL_ADD) return EEXIST;
    const bool may_change =
        operation == EPOLL_CTL_MOD && !is_exclusive && (interest->event().events & EPOLLEXCLUSIVE) == 0;
    if (operation != EPOLL_CTL_DEL && !may_change) return EINVAL;
    may_change ? interest->change(event) : static_cast<void>(watchers.erase(known));
    return 0;
  }

  std::unique_ptr<Interest> made;
  if (interest == nullptr && operation != EPOLL_CTL_DEL) {
    try {
      made = std::make_unique<Interest>(*this, connection, fd, event);
      watchers.reserve(watchers.size() + 1);
    } catch (const std::bad_alloc&) {
      return ENOMEM;
    }
    interest = made.get();
    has_interests_ = true;
  }
  const bool skips_kernel = made && connection.stream && operation == EPOLL_CTL_ADD && !is_exclusive && made->emulate();
  if (const int error = skips_kernel ? 0 : control_kernel(operation, fd, &event)) return error;
  if (operation == EPOLL_CTL_DEL) {
    if (interest != nullptr) watchers.erase(known);
    return 0;
  }
  if (made) watchers.push_back(std::move(made));
  if (skips_kernel) return 0;
  interest->change(event);
  if (connection.stream && !interest->take_from_kernel()) connection.keep_on_tcp(stream::Reason::no_resources);
  return 0;
}

bool EpollSet::add_emulated() {
  if (wakeup_.fd() < 0) {
    epoll_event event{.events = EPOLLIN, .data = {.u64 = kWakeupData}};
    if (!wakeup_.open() || control_kernel(EPOLL_CTL_ADD, wakeup_.fd(), &event) != 0) {
      wakeup_.close();
      return false;
    }
  }
  if (emulated_count_++ == 0 && is_nested_) Engine::current()->count_external_waiter(1);
  return true;
}

void EpollSet::remove_emulated(Interest& interest) {
  ready_list_.remove(interest.in_ready_list);
  if (--emulated_count_ != 0) return;
  wakeup_.clear();
  if (is_nested_) Engine::current()->count_external_waiter(-1);
}

void EpollSet::close_wakeups() {
  Pool<EpollSet>::get().for_each_open([](EpollSet& set) { set.wakeup_.close(); });
}

void EpollSet::after_fork_in_child() {
  Pool<EpollSet>::get().for_each_open([](EpollSet& set) {
    set.wakeup_.close();
    set.kernel_waiters_ = 0;
  });
}

void EpollSet::queue(Interest& interest) {
  ready_list_.push_back(interest.in_ready_list);
  Engine::current()->wake(this);
  if (!wakeup_.is_set() && (is_nested_ || kernel_waiters_ > 0)) [[unlikely]]
    update_wakeup();
}

void EpollSet::update_wakeup() {
  if (emulated_count_ == 0) return;
  while (is_nested_ && !ready_list_.empty() && ready_list_.front().ready_events() == 0) ready_list_.pop_front();
  const bool should_be_set = kernel_waiters_ > 0 || (is_nested_ && !ready_list_.empty());
  should_be_set ? wakeup_.set() : wakeup_.clear();
}

void EpollSet::note_nested() {
  if (!is_nested_.exchange(true) && emulated_count_ != 0) Engine::current()->count_external_waiter(1);
  refresh_nested();
}

void EpollSet::refresh_nested() {
  if (Engine::current() == nullptr) return;
  Engine::current()->poll();
  Engine::current()->poll_sockets_if_due(os::Clock::now());
  Pool<EpollSet>::get().for_each_open([](EpollSet& set) { set.update_wakeup(); });
}

void EpollSet::on_poll() {
  const GlobalLock lock;
  if (!descriptors.empty()) note_nested();
}

int EpollSet::collect_own(std::span<epoll_event> events) {
  std::size_t count = 0;
  for (std::size_t turns = ready_list_.size(); turns != 0 && count < events.size(); --turns) {
    Interest& interest = ready_list_.pop_front();
    const std::uint32_t ready = interest.ready_events();
    if (ready != 0) events[count++] = {ready, interest.event().data};
    if (ready != 0 && interest.note_reported()) ready_list_.push_back(interest.in_ready_list);
  }
  return static_cast<int>(count);
}

// The kernel's events and the emulated ones take turns to go first, so that neither starves when there is little room.
int EpollSet::collect(int fd, std::span<epoll_event> events) {
  kernel_goes_first_ = !kernel_goes_first_;
  int count = kernel_goes_first_ ? 0 : collect_own(events);
  if (const std::span<epoll_event> rest = events.subspan(count); !rest.empty()) {
    const long found = syscall(SYS_epoll_pwait, fd, rest.data(), rest.size(), 0, nullptr, 0);
    if (found < 0 && count == 0) return -errno;
    count += without_wakeups(rest.first(std::max(found, 0L)));
  }
  if (kernel_goes_first_) count += collect_own(events.subspan(count));
  if (wakeup_.is_set()) update_wakeup();
  return count;
}

// A count or a negative errno value. Empty, with the time that is left in `timeout`, if nothing is emulated any more.
std::optional<int> EpollSet::wait_mixed(int fd, std::span<epoll_event> events, Timeout& timeout, const sigset_t* mask) {
  pthread_testcancel();
  GlobalLock lock;
  if (holds_sets_) refresh_nested();
  if (emulated_count_ == 0) return std::nullopt;
  stream::Wait wait{lock, timeout, mask};
  const std::uint64_t serial = serial_;
  Engine::current()->poll();
  for (bool has_polled_sockets = false, kernel_was_quiet = false; serial_ == serial && emulated_count_ != 0;) {
    // The wait has just polled the kernel, and asking again would delay each message by a system call.
    if (std::exchange(kernel_was_quiet, false) && !wakeup_.is_set()) {
      if (const int count = collect_own(events)) return count;
    }
    if (const int count = collect(fd, events)) return count;
    if (!std::exchange(has_polled_sockets, true) && Engine::current()->poll_sockets_if_due(os::Clock::now()) &&
        !ready_list_.empty())
      continue;
    if (emulated_count_ == 0) break;
    std::array<pollfd, 1 + stream::Wait::kSpareEntries> kernel{{{.fd = fd, .events = POLLIN}}};
    const stream::Wait::Outcome outcome = wait.pause(this, kernel);
    if (outcome != stream::Wait::Outcome::retry) return outcome == stream::Wait::Outcome::timed_out ? 0 : -EINTR;
    kernel_was_quiet = kernel[0].revents == 0;
  }
  timeout = wait.time_left();
  return serial_ == serial ? std::nullopt : std::optional{-EBADF};
}

int EpollSet::wait(int set_fd, std::span<epoll_event> events, Timeout timeout, const sigset_t* mask, stream::Call plain,
                   KernelWait wait_in_kernel) {
  EpollSet* const set = from(Table::find(set_fd));
  if (set == nullptr || events.empty()) return plain();
  os::Instant began{};
  for (bool is_first = true;; is_first = false) {
    if (set->emulated_count_ != 0 || set->holds_sets_) {
      const Timeout whole = timeout;
      if (const auto count = set->wait_mixed(set_fd, events, timeout, mask)) return stream::libc_result(*count);
      is_first = is_first && timeout == whole;
    }
    const stream::KernelCall call{set->kernel_waiters_};
    if (set->emulated_count_ != 0) continue;
    if (timeout > os::Duration{}) began = os::Clock::now();
    const int found = is_first ? plain() : wait_in_kernel(timeout);
    if (found <= 0) return found;
    if (const int count = without_wakeups(events.first(found))) return count;
    if (timeout > os::Duration{}) timeout = std::max(*timeout - (os::Clock::now() - began), os::Duration{});
    if (timeout == os::Duration{} && set->emulated_count_ == 0) return 0;
  }
}

}  // namespace verbena::sockets
