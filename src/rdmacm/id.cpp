#include "rdmacm/id.hpp"

#include <algorithm>
#include <cstring>

#include "base/report.hpp"

namespace verbena::rdmacm {
namespace {

// A type of 0 is the port space's own. RDMA_PS_IB has none, and a listener there then takes any.
Result<ibv_qp_type> qp_type_in(rdma_port_space space, ibv_qp_type type) {
  const bool datagram = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB;
  if (space == RDMA_PS_IB) return type;
  const bool of_an_ip_protocol = (space & ~0xff) == (RDMA_PS_TCP & ~0xff);  // The low byte is the protocol's number.
  if (!datagram && !of_an_ip_protocol) return Error{EINVAL, "{x} is no port space", space};
  if (type == ibv_qp_type{}) return datagram ? IBV_QPT_UD : IBV_QPT_RC;
  if (datagram != (type == IBV_QPT_UD)) return Error{EINVAL, "port space {x} has no QPs of type {}", space, type};
  return type;
}

Result<std::shared_ptr<Channel>> given_or_new(Channel* channel, Runtime& runtime) {
  if (channel == nullptr) return Channel::create(runtime);
  VERBENA_TRY(channel->runtime().manager().access());
  return channel->shared_from_this();
}

}  // namespace

Id::Id(Runtime& runtime, void* program_context, rdma_port_space space, ibv_qp_type type)
    : rdma_cm_id{.context = program_context, .ps = space, .qp_type = type}, runtime_(runtime), port_space_(space) {}

Result<Id*> Id::create(Channel* channel, void* context, rdma_port_space space, ibv_qp_type type) {
  VERBENA_TRY_LET(checked_type, qp_type_in(space, type));
  VERBENA_TRY_LET(runtime, Runtime::get());
  VERBENA_TRY_LET(events, given_or_new(channel, *runtime));
  std::unique_ptr<Id> id{new Id{*runtime, context, space, checked_type}};
  id->use_channel(std::move(events), channel == nullptr);
  VERBENA_TRY_LET(access, id->lock());
  id->handle_ = access.create(*id);
  return id.release();
}

Status Id::destroy() {
  if (runtime_.manager().is_inherited()) return {};  // Its port and its connection are the parent's.
  acknowledge_last_event();
  const std::unique_ptr<Id> self{this};  // Gives its leases back once the lock is free.
  cm::Access access{runtime_.manager()};
  access.destroy(handle_);
  drop_events(access, [](const Event&) { return true; });
  await_acknowledgements(access);
  return {};
}

Status Id::migrate(Channel* target) {
  if (target == nullptr && synchronous_) return Error{EINVAL, "the id is synchronous already"};
  VERBENA_TRY_LET(events, given_or_new(target, runtime_));
  acknowledge_last_event();
  VERBENA_TRY_LET(access, lock());
  if (events != channel_) {
    for (Channel::Queue::iterator& position : queued_) position = events->push(channel_->remove(position));
    use_channel(std::move(events), target == nullptr);
  }
  await_acknowledgements(access);  // So that no thread is still busy with an event from the old channel.
  return {};
}

void Id::use_channel(std::shared_ptr<Channel> events, bool synchronous) {
  channel_ = std::move(events);
  channel = channel_.get();
  synchronous_ = synchronous;
}

Result<cm::Access> Id::lock_in(std::initializer_list<Phase> phases, const char* requirement) {
  VERBENA_TRY_LET(access, lock());
  if (std::ranges::find(phases, phase_) == phases.end()) return Error{EINVAL, requirement};
  return std::move(access);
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
  const Result<cm::Access> access = lock();
  if (!access) return access.error();
  post(std::move(posted));
  return {};
}

Result<Event*> Id::fetch_event(cm::Access&) {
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

void Id::drop_events(cm::Access& access, const std::function<bool(const Event&)>& which) {
  queued_.remove_if([&](Channel::Queue::iterator position) {
    if (!which(**position)) return false;
    const std::unique_ptr<Event> dropped = channel_->remove(position);
    if (dropped->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      const std::unique_ptr<Id> requested{static_cast<Id*>(dropped->id)};
      access.destroy(requested->handle_);
      --unfetched_requests_;
    }
    return true;
  });
}

void Id::acknowledge(Event* event) {
  const std::unique_ptr<Event> done{event};
  Id& id = *event->owner;
  if (const auto access = id.lock()) {
    ++id.acknowledged_count_;
    id.acknowledged_.notify_all();
  }
}

void Id::acknowledge_last_event() {
  if (event != nullptr) acknowledge(static_cast<Event*>(std::exchange(event, nullptr)));
}

void Id::await_acknowledgements(cm::Access& access) {
  auto explain_at = os::Clock::now() + kLongWait;
  for (const std::uint64_t fetched = fetched_; acknowledged_count_ < fetched; access.wait(acknowledged_, explain_at)) {
    if (os::Clock::now() < explain_at) continue;
    report(Topic::wait, Error{0, "destroying or migrating a CM id is waiting"},
           Error{0, "{} of its events are not acknowledged; call rdma_ack_cm_event for each event first",
                 fetched - acknowledged_count_});
    explain_at += std::chrono::days{1};
  }
}

}  // namespace verbena::rdmacm
