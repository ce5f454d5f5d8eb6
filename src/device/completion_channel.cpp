#include "device/completion_channel.hpp"

#include <fcntl.h>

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
  if (member.mapped().events_waiting() != 0) ring_afresh(0);
}

void CompletionChannel::before_waiting() {
  if (!has_leftovers_.exchange(false) && overlooked_.load() == 0) return;
  const std::scoped_lock lock{mutex_};
  for (const auto& [index, member] : members_) member.cq->announce_leftovers();
  if (overlooked_.load() == 0 || !would_sleep()) return;
  for (const auto& [index, member] : members_) member.cq->explain_overlooked();
}

bool CompletionChannel::would_sleep() const {
  const auto has_event = [](const auto& entry) { return entry.second.events_waiting() != 0; };
  return std::ranges::none_of(members_, has_event) && !is_nonblocking();
}

bool CompletionChannel::is_nonblocking() const { return (fcntl(fd, F_GETFL) & O_NONBLOCK) != 0; }

CompletionQueue* CompletionChannel::take_event(std::uint32_t ring) {
  const std::scoped_lock lock{mutex_};
  CompletionQueue* cq = nullptr;
  if (const auto member = members_.find(ring); member != members_.end() && member->second.events_waiting() != 0) {
    ++member->second.events_taken;
    cq = member->second.cq;
    cq->completion_events().delivered();
  }
  const std::uint32_t lost = device().tables().lost_rings.load();
  if (std::exchange(lost_rings_seen_, lost) != lost || has_unrung_events_) ring_afresh(ring + 1);
  return cq;
}

void CompletionChannel::repair_rings_for(const CompletionQueue& cq) {
  const std::scoped_lock lock{mutex_};
  if (members_.at(cq.index()).events_waiting() != 0) ring_afresh(0);
}

// The kernel may queue as few as ten rings. When there are more events, each is rung as the one before is taken, going
// round the CQs so that none starves.
void CompletionChannel::ring_afresh(std::uint32_t first_cq) {
  doorbell_->silence();
  std::uint32_t found = 0;
  auto member = members_.lower_bound(first_cq);
  for (std::size_t left = members_.size(); left != 0 && found < 2; --left, ++member) {
    if (member == members_.end()) member = members_.begin();
    const std::uint32_t waiting = member->second.events_waiting();
    if (waiting != 0 && found == 0) device().ringer().ring(doorbell_->address(), member->first);
    found += waiting;
  }
  has_unrung_events_ = found > 1;
}

}  // namespace verbena::device
