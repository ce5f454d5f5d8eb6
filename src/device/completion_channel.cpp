#include "device/completion_channel.hpp"

#include "device/completion_queue.hpp"
#include "device/context.hpp"

namespace verbena::device {

CompletionChannel::CompletionChannel(Context& owner)
    : ibv_comp_channel{owner.handle()}, Object(owner, ObjectKind::completion_channel) {}

Status CompletionChannel::open() {
  VERBENA_TRY_LET(made, os::Doorbell::create());
  fd = doorbell_.emplace(std::move(made)).fd();
  lost_rings_seen_ = device().tables().lost_rings.load();
  return {};
}

std::uint32_t CompletionChannel::Member::events_waiting() const {
  return (cq->record().notify.load() - events_taken * CqRecord::kOneEvent) / CqRecord::kOneEvent;
}

void CompletionChannel::attach(CompletionQueue& cq) {
  const std::scoped_lock lock{mutex_};
  members_[cq.index()] = {&cq, 0};
  ++refcnt;
}

void CompletionChannel::detach(CompletionQueue& cq) {
  const std::scoped_lock lock{mutex_};
  const auto member = members_.extract(cq.index());
  --refcnt;
  if (member.mapped().events_waiting() != 0) ring_afresh();
}

CompletionQueue* CompletionChannel::take_event(std::uint32_t ring) {
  const std::scoped_lock lock{mutex_};
  CompletionQueue* cq = nullptr;
  if (const auto member = members_.find(ring); member != members_.end() && member->second.events_waiting() != 0) {
    ++member->second.events_taken;
    cq = member->second.cq;
    cq->completion_events().delivered();
  }
  if (const std::uint32_t lost = device().tables().lost_rings.load(); lost != lost_rings_seen_) {
    lost_rings_seen_ = lost;
    ring_afresh();
  }
  return cq;
}

void CompletionChannel::repair_rings_for(const CompletionQueue& cq) {
  const std::scoped_lock lock{mutex_};
  if (members_.at(cq.index()).events_waiting() != 0) ring_afresh();
}

void CompletionChannel::ring_afresh() {
  doorbell_->silence();
  for (const auto& [index, member] : members_) {
    for (std::uint32_t left = member.events_waiting(); left != 0; --left) {
      if (device().ringer().ring(doorbell_->address(), index)) continue;
      lost_rings_seen_ = device().tables().lost_rings.load() - 1;  // The rest follow when there is room.
      return;
    }
  }
}

}  // namespace verbena::device
