#include "rdmacm/id.hpp"

#include <algorithm>
#include <cstring>

#include "report/report.hpp"

namespace verbena::rdmacm {
namespace {

Status check_port_space(rdma_port_space space) {
  if (space == RDMA_PS_TCP || space == RDMA_PS_UDP || space == RDMA_PS_IB || space == RDMA_PS_IPOIB) return {};
  const bool of_an_ip_protocol = (space & ~0xff) == (RDMA_PS_TCP & ~0xff);  // The low byte is the protocol's number.
  if (!of_an_ip_protocol) return Error{EINVAL, "{x} is no port space", space};
  warn_under_check("an id is in a port space that Linux lacks",
                   Error{0, "there rdma_create_id fails with EINVAL for {x}; use RDMA_PS_TCP or RDMA_PS_IB", space});
  return {};
}

// RDMA_PS_IB has no type of its own, and a listener there with type 0 takes any.
ibv_qp_type transport_in(rdma_port_space space, ibv_qp_type type) {
  if (space == RDMA_PS_IB) return type;
  return space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
}

Result<std::shared_ptr<Channel>> given_or_new(Channel* channel, Runtime& runtime) {
  if (channel == nullptr) return Channel::create(runtime);
  VERBENA_TRY_HOLD(channel->runtime().lock());
  VERBENA_TRY(channel->check_usable());
  return channel->shared_from_this();
}

}  // namespace

Id::Id(Runtime& runtime, void* program_context, rdma_port_space space, ibv_qp_type type)
    : rdma_cm_id{.context = program_context, .ps = space, .qp_type = type},
      runtime_(runtime),
      transport_(transport_in(space, type)),
      port_space_(space) {}

Result<Id*> Id::create(Channel* channel, void* context, rdma_port_space space, ibv_qp_type type) {
  VERBENA_TRY(check_port_space(space));
  VERBENA_TRY_LET(runtime, Runtime::get());
  VERBENA_TRY_LET(events, given_or_new(channel, *runtime));
  std::unique_ptr<Id> id{new Id{*runtime, context, space, type}};
  VERBENA_TRY_LET(locked, runtime->lock());
  id->use_channel(std::move(events), channel == nullptr);
  try {
    id->handle_ = locked.create(*id);
  } catch (...) {
    id->channel_->forget(*id);
    throw;
  }
  return id.release();
}

Status Id::destroy() {
  if (runtime_.manager().is_inherited()) return {};  // Its port and its connection are the parent's.
  acknowledge_last_event();
  const std::unique_ptr<Id> self{this};  // Gives its leases and its device back once the lock is free.
  cm::LockedManager locked{runtime_.manager()};
  if (const Status usable = channel_->check_usable(); !usable) {
    report(Error{0, "a CM id is destroyed after its channel"}, usable.error());
  }
  channel_->forget(*this);
  locked.destroy(handle_);
  drop_events(locked, [](const Event&) { return true; });
  await_acknowledgements(locked);
  return {};
}

Result<cm::LockedManager> Id::lock() {
  VERBENA_TRY_LET(locked, runtime_.lock());
  VERBENA_TRY(channel_->check_usable());
  if (state_ == State::removed) return Error{ENXIO, "the id's device has been removed; destroy the id"}.as_answer();
  return std::move(locked);
}

// All that destroying does for the peer and for other ids. The program still has to free this one.
void Id::remove(cm::LockedManager& locked) {
  state_ = State::removed;
  locked.destroy(handle_);
  service_ = {};
  port_ = {};
}

void Id::on_channel_closed(cm::LockedManager& locked) {
  remove(locked);
  drop_events(locked, [](const Event&) { return true; });
}

void Id::on_outages_changed(cm::LockedManager& locked) {
  if (device_ == nullptr || !runtime_.is_removed(*device_)) return;
  remove(locked);
  if (!is_unaccepted_) post(std::make_unique<Event>(RDMA_CM_EVENT_DEVICE_REMOVAL));
}

Status Id::migrate(Channel* target) {
  if (target == nullptr && synchronous_) return Error{EINVAL, "the id is synchronous already"};
  VERBENA_TRY(lock());
  VERBENA_TRY_LET(events, given_or_new(target, runtime_));
  acknowledge_last_event();
  VERBENA_TRY_LET(locked, lock());
  if (events != channel_) {
    for (Channel::Queue::iterator& position : queued_) position = events->push(channel_->remove(position));
    use_channel(std::move(events), target == nullptr);
  }
  await_acknowledgements(locked);  // So that no thread is still busy with an event from the old channel.
  return {};
}

void Id::use_channel(std::shared_ptr<Channel> events, bool synchronous) {
  events->add(*this);
  if (channel_) channel_->forget(*this);
  channel_ = std::move(events);
  channel = channel_.get();
  synchronous_ = synchronous;
}

Result<cm::LockedManager> Id::lock_in(std::initializer_list<State> states, const char* requirement) {
  VERBENA_TRY_LET(locked, lock());
  if (std::ranges::find(states, state_) == states.end()) return Error{EINVAL, requirement};
  return std::move(locked);
}

void Id::post(std::unique_ptr<Event> posted) {
  posted->owner = this;
  if (posted->id == nullptr) posted->id = this;
  Channel::Queue::iterator& position = queued_.emplace_back();
  try {
    position = channel_->push(std::move(posted));
  } catch (...) {
    queued_.pop_back();
    throw;
  }
}

Status Id::post_later_event(std::uint32_t type, int status, std::uint64_t argument) {
  auto posted = std::make_unique<Event>(rdma_cm_event_type{}, status);
  std::memcpy(&posted->event, &type, sizeof type);
  std::memcpy(&posted->param, &argument, sizeof argument);
  const Result<cm::LockedManager> locked = lock();
  if (!locked) return locked.error();
  post(std::move(posted));
  return {};
}

Result<Event*> Id::fetch_event(cm::LockedManager&) {
  const Event& oldest = **queued_.front();
  if (oldest.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    VERBENA_TRY_LET(events, synchronous_ ? Channel::create(runtime_) : channel_);
    auto* requested = static_cast<Id*>(oldest.id);
    requested->use_channel(std::move(events), synchronous_);
    requested->context = context;
    --unfetched_requests_;
  }
  Event* fetched = channel_->remove(queued_.front()).release();
  queued_.pop_front();
  ++fetched_;
  return fetched;
}

void Id::drop_events(cm::LockedManager& locked, const std::function<bool(const Event&)>& which) {
  queued_.remove_if([&](Channel::Queue::iterator position) {
    if (!which(**position)) return false;
    const std::unique_ptr<Event> dropped = channel_->remove(position);
    if (dropped->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      const std::unique_ptr<Id> requested{static_cast<Id*>(dropped->id)};
      locked.destroy(requested->handle_);
      --unfetched_requests_;
    }
    return true;
  });
}

void Id::acknowledge(Event* event) {
  const std::unique_ptr<Event> done{event};
  Id& id = *event->owner;
  if (const auto locked = id.runtime_.lock()) {
    const auto membership = std::ranges::find(id.memberships_, event->join, &Membership::serial);
    if (membership != id.memberships_.end()) membership->is_unacknowledged = false;
    ++id.acknowledged_count_;
    id.acknowledged_.notify_all();
  }
}

void Id::acknowledge_last_event() {
  if (event != nullptr) acknowledge(static_cast<Event*>(std::exchange(event, nullptr)));
}

void Id::await_acknowledgements(cm::LockedManager& locked) {
  await(locked, "destroying or migrating a CM id is waiting",
        [this, fetched = fetched_] { return fetched - std::min(fetched, acknowledged_count_); });
}

void Id::await(cm::LockedManager& locked, const char* subject, const std::function<std::uint64_t()>& unacknowledged) {
  for (auto explain_at = os::Clock::now() + kLongWait; unacknowledged() != 0; locked.wait(acknowledged_, explain_at)) {
    if (os::Clock::now() < explain_at) continue;
    report(Topic::wait, Error{0, subject},
           Error{0, "{} of its events are not acknowledged; call rdma_ack_cm_event for each event first",
                 unacknowledged()});
    explain_at += std::chrono::days{1};
  }
}

}  // namespace verbena::rdmacm
