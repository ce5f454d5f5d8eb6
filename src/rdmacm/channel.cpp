#include "rdmacm/channel.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/c_boundary.hpp"
#include "base/saved_errno.hpp"

namespace verbena::rdmacm {

Result<std::shared_ptr<Channel>> Channel::create(Runtime& runtime) {
  VERBENA_TRY_LET(doorbell, os::Fd::make("eventfd", eventfd, 0, EFD_CLOEXEC));
  // A block of its own, so that the program's pointer is to its start and valgrind does not take it for lost.
  return std::shared_ptr<Channel>{std::make_unique<Channel>(runtime, std::move(doorbell))};
}

Channel::Channel(Runtime& runtime, os::Fd doorbell)
    : rdma_event_channel{doorbell.get()}, runtime_(runtime), doorbell_(std::move(doorbell)) {}

void Channel::close() {
  const auto access = runtime_.manager().access();
  closed_ = true;
  if (!access || waiters_ == 0) doorbell_.reset();
  if (access && self_) runtime_.keep_for_a_while(std::move(self_));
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

void Channel::ring() const {
  if (!closed_) eventfd_write(doorbell_.get(), 1);
}

// A waiter that is left wakes, finds nothing, and has silenced the doorbell by that.
void Channel::silence_if_empty() {
  if (!queue_.empty() || waiters_ != 0 || closed_) return;
  pollfd rung{.fd = doorbell_.get(), .events = POLLIN};
  eventfd_t count = 0;
  if (poll(&rung, 1, 0) > 0) eventfd_read(doorbell_.get(), &count);
}

Channel::Waiter::~Waiter() {
  if (!channel_) return;
  const SavedErrno saved_errno;
  const NoCancellation no_cancellation;
  if (const auto access = channel_->runtime_.manager().access()) leave();
}

void Channel::Waiter::enlist(Channel& channel) {
  channel_ = channel.shared_from_this();
  fd_ = channel.doorbell_.get();
  ++channel.waiters_;
}

bool Channel::Waiter::wait() const {
  // A thread that comes just after the channel was closed fares like one that came just before.
  if (fd_ < 0) return pause() == 0;
  eventfd_t count = 0;
  return read(fd_, &count, sizeof count) == sizeof count;
}

void Channel::Waiter::leave() {
  const std::shared_ptr<Channel> channel = std::move(channel_);
  if (!channel) return;
  --channel->waiters_;
  if (!channel->queue_.empty()) channel->ring();  // This thread's read() may have silenced it.
  channel->silence_if_empty();
  if (channel->closed_ && channel->waiters_ == 0) channel->doorbell_.reset();
}

}  // namespace verbena::rdmacm
