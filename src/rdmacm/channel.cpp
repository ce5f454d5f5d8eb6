#include "rdmacm/channel.hpp"

#include "base/saved_errno.hpp"
#include "os/cancellation.hpp"
#include "rdmacm/id.hpp"

namespace verbena::rdmacm {

Result<std::shared_ptr<Channel>> Channel::create(Runtime& runtime) {
  // Not make_shared: the program's pointer must be to the start of a block, or valgrind reports it as lost.
  auto channel = std::make_unique<Channel>(runtime);
  VERBENA_TRY(channel->has_events_.open());
  channel->fd = channel->has_events_.fd();
  return std::shared_ptr<Channel>{std::move(channel)};
}

Status Channel::close() {
  auto locked = runtime_.lock();  // It fails in a forked child, which only closes its copy of the descriptor.
  if (std::exchange(closed_, true)) return Error{EBADF, "the channel has been destroyed already"};
  if (!locked || waiters_ == 0) has_events_.close();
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

void Channel::warn_of_new_credentials() const {
  if (!credentials_ || !is_checking() || os::credentials().value_or(*credentials_) == *credentials_) return;
  warn_under_check(
      "credentials", "an event channel is used after the process has changed its credentials",
      Error{0, "on Linux every call on it and on its ids fails with EACCES; make it after setuid and setgid"});
}

Channel::Queue::iterator Channel::push(std::unique_ptr<Event> event) {
  const auto position = queue_.insert(queue_.end(), std::move(event));
  if (!closed_) has_events_.set();  // Each time, for the sake of edge-triggered epoll.
  return position;
}

std::unique_ptr<Event> Channel::remove(Queue::iterator event) {
  std::unique_ptr<Event> removed = std::move(*event);
  queue_.erase(event);
  if (queue_.empty() && !closed_) has_events_.clear();
  return removed;
}

// A thread that polls first never has to wait in rdma_get_cm_event.
bool Channel::is_polled_by_another_thread() const {
  return reader_ && *reader_ != std::this_thread::get_id() && !has_had_waiter_ && !has_events_.is_nonblocking();
}

Channel::Waiter::~Waiter() {
  if (!channel_) return;
  const SavedErrno saved_errno;
  const os::NoCancellation no_cancellation;
  if (const auto locked = channel_->runtime_.lock()) leave();
}

void Channel::Waiter::enter(Channel& channel) {
  channel_ = channel.shared_from_this();
  fd_ = channel.has_events_.fd();
  ++channel.waiters_;
  channel.has_had_waiter_ = true;
}

void Channel::Waiter::leave() {
  const std::shared_ptr<Channel> channel = std::move(channel_);
  if (!channel) return;
  --channel->waiters_;
  if (!channel->closed_ && !channel->queue_.empty()) channel->has_events_.set();  // wait() may have cleared it.
  if (channel->closed_ && channel->waiters_ == 0) channel->has_events_.close();
}

}  // namespace verbena::rdmacm
