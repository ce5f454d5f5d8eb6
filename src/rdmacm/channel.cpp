#include "rdmacm/channel.hpp"

#include <sys/ioctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/saved_errno.hpp"
#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"
#include "rdmacm/id.hpp"

namespace verbena::rdmacm {
namespace {

constexpr unsigned long kSetTicks =
    _IOW('T', 0, std::uint64_t);  // TFD_IOC_SET_TICKS, whose header clashes with libc's.

}  // namespace

// The notifier is a timer, because an eventfd is always writable and a pipe takes two descriptors.
Result<std::shared_ptr<Channel>> Channel::create(Runtime& runtime) {
  VERBENA_TRY_LET(notifier, os::make_fd("timerfd_create", timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC));
  // A block of its own, so that the program's pointer is to its start and valgrind does not take it for lost.
  return std::shared_ptr<Channel>{std::make_unique<Channel>(runtime, std::move(notifier))};
}

Channel::Channel(Runtime& runtime, os::Fd notifier)
    : rdma_event_channel{notifier.get()}, runtime_(runtime), notifier_(std::move(notifier)) {}

Status Channel::close() {
  auto locked = runtime_.lock();
  if (std::exchange(closed_, true)) return Error{EBADF, "the channel has been destroyed already"};
  if (!locked || waiters_ == 0) notifier_.reset();
  if (!locked) return {};
  for (Id* id : ids_) id->on_channel_closed(*locked);
  if (self_) runtime_.free_later(std::move(self_));
  return {};
}

Status Channel::check_usable() const {
  if (closed_) {
    return Error{EBADF,
                 "the event channel has been destroyed, and rdma-core would use its freed memory; destroy a channel "
                 "after its ids"};
  }
  warn_of_new_credentials();
  return {};
}

Channel::Queue::iterator Channel::push(std::unique_ptr<Event> event) {
  const auto position = queue_.insert(queue_.end(), std::move(event));
  ring();  // Each time, for the sake of edge-triggered epoll.
  return position;
}

std::unique_ptr<Event> Channel::remove(Queue::iterator event) {
  std::unique_ptr<Event> removed = std::move(*event);
  queue_.erase(event);
  silence_if_empty();
  return removed;
}

// A kernel that is built without checkpoints cannot set the ticks. There the timer expires, a moment later.
void Channel::ring() const {
  constexpr itimerspec kAtOnce{.it_value = {.tv_nsec = 1}};
  const std::uint64_t ticks = 1;
  if (!closed_ && ioctl(notifier_.get(), kSetTicks, &ticks) != 0)
    timerfd_settime(notifier_.get(), 0, &kAtOnce, nullptr);
}

void Channel::silence_if_empty() const {
  constexpr itimerspec kNever{};
  if (queue_.empty() && !closed_) timerfd_settime(notifier_.get(), 0, &kNever, nullptr);
}

Channel::Waiter::~Waiter() {
  if (!channel_) return;
  const SavedErrno saved_errno;
  const os::NoCancellation no_cancellation;
  if (const auto locked = channel_->runtime_.lock()) leave();
}

void Channel::Waiter::enter(Channel& channel) {
  channel_ = channel.shared_from_this();
  fd_ = channel.notifier_.get();
  ++channel.waiters_;
}

bool Channel::Waiter::wait() const {
  // A thread that comes just after the channel was closed fares like one that came just before.
  if (fd_ < 0) return pause() == 0;
  std::uint64_t count = 0;
  return read(fd_, &count, sizeof count) == sizeof count;
}

void Channel::Waiter::leave() {
  const std::shared_ptr<Channel> channel = std::move(channel_);
  if (!channel) return;
  --channel->waiters_;
  if (!channel->queue_.empty()) channel->ring();  // This thread's read() may have silenced it.
  if (channel->closed_ && channel->waiters_ == 0) channel->notifier_.reset();
}

}  // namespace verbena::rdmacm
