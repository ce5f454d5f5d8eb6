// The events of one id, from when they are posted to its channel until the program has acknowledged them.
#pragma once

#include "base/function_ref.hpp"
#include "rdmacm/channel.hpp"

namespace verbena::rdmacm {

class IdEvents {
 public:
  explicit IdEvents(Id& owner) : owner_(owner) {}

  Channel& channel() const { return *channel_; }  // An id that a request has made has none until that is fetched.
  bool is_synchronous() const { return is_synchronous_; }
  bool is_empty() const { return queued_.empty(); }
  const Event& oldest() const { return **queued_.front(); }
  int queued_requests() const { return queued_requests_; }  // What a listener's backlog limits.

  // Takes the queued events along. Returns the channel.
  Channel* use_channel(std::shared_ptr<Channel> next, bool is_synchronous) {
    next->add(owner_);
    for (Channel::Queue::iterator& position : queued_) position = next->push(channel_->remove(position));
    if (channel_) channel_->forget(owner_);
    channel_ = std::move(next);
    is_synchronous_ = is_synchronous;
    return channel_.get();
  }

  void push(std::unique_ptr<Event> event) {
    Positions added(1);  // Allocated first, so that running out of memory changes nothing.
    added.front() = channel_->push(std::move(event));
    if ((*added.front())->event == RDMA_CM_EVENT_CONNECT_REQUEST) ++queued_requests_;
    queued_.splice(queued_.end(), added);
  }

  // Hands the oldest event over to the program, which must acknowledge it.
  Event* fetch() {
    ++fetched_count_;
    channel_->on_fetch();
    return remove_oldest().release();
  }
  // Both give null if there is no such event.
  std::unique_ptr<Event> remove_oldest() { return remove(queued_.begin()); }
  std::unique_ptr<Event> remove_join(std::uint64_t serial) {
    return remove(std::ranges::find(queued_, serial, [](Channel::Queue::iterator event) { return (*event)->join; }));
  }

  // For an id that is about to drop its events. If that emptied the channel, a thread that has just polled it would
  // block in rdma_get_cm_event. Linux has the same race, but an adapter's teardown is slow enough to hide it.
  void await_polling_reader(cm::LockedManager& locked) {
    const auto give_up_at = os::Clock::now() + kWaitForReader;
    while (!is_synchronous_ && !is_empty() && queued_.size() == channel_->size() &&
           channel_->is_polled_by_another_thread()) {
      if (os::Clock::now() >= give_up_at) return channel_->forget_reader();
      locked.wait(acknowledged_, give_up_at);
    }
  }

  void on_acknowledged() {
    ++acknowledged_count_;
    acknowledged_.notify_all();
  }
  // Waits for as many acknowledgements as there have been fetches so far.
  void await_acknowledgements(cm::LockedManager& locked) {
    await(locked, "destroying or migrating a CM id is waiting",
          [this, fetched = fetched_count_] { return fetched - std::min(fetched, acknowledged_count_); });
  }
  // Lets go of the lock until `unacknowledged` gives 0. A long wait is reported under `subject`.
  void await(cm::LockedManager& locked, const char* subject, FunctionRef<std::uint64_t()> unacknowledged) {
    for (auto report_at = os::Clock::now() + kLongWait; unacknowledged() != 0; locked.wait(acknowledged_, report_at)) {
      if (os::Clock::now() < report_at) continue;
      report("unacknowledged-events", Error{0, subject},
             Error{0, "{} of its events are not acknowledged; call rdma_ack_cm_event for each event first",
                   unacknowledged()});
      report_at += std::chrono::days{1};
    }
  }

 private:
  static constexpr std::chrono::milliseconds kWaitForReader{100};

  using Positions = std::list<Channel::Queue::iterator>;

  std::unique_ptr<Event> remove(Positions::iterator position) {
    if (position == queued_.end()) return nullptr;
    std::unique_ptr<Event> removed = channel_->remove(*position);
    queued_.erase(position);
    if (removed->event == RDMA_CM_EVENT_CONNECT_REQUEST) --queued_requests_;
    return removed;
  }

  Id& owner_;
  std::shared_ptr<Channel> channel_;
  bool is_synchronous_ = false;
  Positions queued_;  // Oldest first.
  int queued_requests_ = 0;
  std::uint64_t fetched_count_ = 0;
  std::uint64_t acknowledged_count_ = 0;
  ConditionVariable acknowledged_;
};

}  // namespace verbena::rdmacm
