#include "device/shared_receive_queue.hpp"

#include "device/context.hpp"
#include "device/hazard_guard.hpp"
#include "device/queue_pair.hpp"

namespace verbena::device {
namespace {

Status check_max_wr(std::uint32_t max_wr, const config::Limits& limits) {
  if (max_wr >= 1 && max_wr <= limits.max_srq_wr) return {};
  return Error{EINVAL, "max_wr {} is not between 1 and max_srq_wr, {}", max_wr, limits.max_srq_wr};
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(Context& owner)
    : ibv_srq{owner.handle()}, Object(owner, ObjectKind::shared_receive_queue) {}

Status SharedReceiveQueue::open(ibv_srq_init_attr_ex& attr) {
  const auto has = [&](std::uint32_t field) { return (attr.comp_mask & field) != 0; };
  if (attr.comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
    return Error{EINVAL, "comp_mask {x} has unknown bits", attr.comp_mask};
  const std::uint32_t type = has(IBV_SRQ_INIT_ATTR_TYPE) ? number_in(attr.srq_type) : 0;
  if (type > IBV_SRQT_XRC)
    return Error{type == IBV_SRQT_TM ? EOPNOTSUPP : EINVAL, "the device has no SRQs of type {}, only basic and XRC",
                 type};
  const auto given = [&](std::uint32_t field, auto* object) { return has(field) ? object : nullptr; };
  VERBENA_TRY(
      device::take(domain_, owner(), static_cast<ProtectionDomain*>(given(IBV_SRQ_INIT_ATTR_PD, attr.pd)), "pd"));
  if (type == IBV_SRQT_XRC) {
    VERBENA_TRY(
        device::take(xrc_domain_, owner(), static_cast<XrcDomain*>(given(IBV_SRQ_INIT_ATTR_XRCD, attr.xrcd)), "xrcd"));
    VERBENA_TRY(device::take(xrc_cq_, owner(), CompletionQueue::of(given(IBV_SRQ_INIT_ATTR_CQ, attr.cq)), "cq"));
  }
  VERBENA_TRY(check_max_wr(attr.attr.max_wr, device().limits()));
  if (attr.attr.max_sge > device().limits().max_srq_sge)
    return Error{EINVAL, "max_sge {} exceeds max_srq_sge, {}", attr.attr.max_sge, device().limits().max_srq_sge};
  max_wr_ = attr.attr.max_wr;
  max_sge_ = attr.attr.max_sge = std::max(attr.attr.max_sge, 1U);
  free_.reserve(max_wr_);
  const std::uint32_t stride = shm::ReceiveRequest::stride(max_sge_);
  const std::uint32_t copy_size = shm::ReceiveRequest::size(max_sge_);
  VERBENA_TRY_LET(block, device().heap().allocate(shm::SrqRing::size(stride)));
  block_.emplace(std::move(block));
  VERBENA_TRY_SET(copies_memory_, os::Mapping::anonymous(shm::kMaxSrqWr * copy_size));
  copies_ = {copies_memory_.data(), {.slots = shm::kMaxSrqWr, .stride = copy_size}};
  srq_context = attr.srq_context;
  pd = domain_.get();
  handle = serial();

  const std::scoped_lock registries{device().queues().mutex()};
  VERBENA_TRY_SET(
      index_, device().queues().srqs().reserve(device().process().view().srqs(),
                                               {ENOMEM, "the process already has max_srq = {} SRQs", shm::kMaxSrq}));
  record_ = &device().process().view().srqs()[index_];
  record_->pd = domain_->number();
  record_->cq = xrc_cq_ ? xrc_cq_->index() : 0;
  record_->xrc_domain = xrc_domain_ ? xrc_domain_->id() : 0;
  record_->ring = {block_->offset(), shm::kMaxSrqWr, stride};
  record_->limit = record_->claimed = record_->posted = 0;
  record_->limit_reached = false;
  ring_ = shm::SrqRing{device().process().view(), index_, block_->data()};
  device().queues().srqs().insert(index_, *this);
  update_status(record_->status, [](shm::StateWord& status) {
    status = {IBV_QPS_RTR, shm::StateWord::kExists, 0, status.epoch + 1};
  });
  return {};
}

void SharedReceiveQueue::shut_down() {
  update_status(record_->status, [](shm::StateWord& status) { status = {.epoch = status.epoch + 1}; });
  wait_for_hazards(device().process(), HazardFilter::to_queue(shm::QueueId::of_srq(index_)));
  const std::scoped_lock registries{device().queues().mutex()};
  if (xrc_cq_) xrc_cq_->purge([this](const Completion& entry) { return entry.queue == this; });
  device().queues().srqs().erase(index_);
  device().queues().srqs().unreserve(index_);
  owner().events().discard(events_);
}

Status SharedReceiveQueue::post(ibv_recv_wr*& wr) {
  const Status appended = append(wr);
  device().progress().wake(record_->waiter);
  return appended;
}

inline Status SharedReceiveQueue::append(ibv_recv_wr*& wr) {
  const std::scoped_lock locked{lock_};
  for (; wr != nullptr; wr = wr->next) {
    VERBENA_TRY(check_receive(*wr, max_sge_));
    const std::uint32_t pool_size = pool_size_.load(std::memory_order_relaxed);
    if (pool_size - free_.size() >= max_wr_) {
      return Error{ENOMEM, "the SRQ is full: its {} requests have not completed and been polled", max_wr_}.as_answer();
    }
    const std::uint32_t request = free_.empty() ? pool_size : free_.back();
    const ibv_recv_wr& posted = watcher() == nullptr ? *wr : watcher()->on_receive_posted(*this, *wr, request);
    free_.empty() ? pool_size_.store(pool_size + 1, std::memory_order_relaxed) : free_.pop_back();
    copies_.at(request).fill(posted);
    copies_.at(request).stamp.store(kOutstanding, std::memory_order_release);
    ring_.at(request).fill(posted);
    publish(request);
  }
  return {};
}

void SharedReceiveQueue::publish(std::uint32_t request) {
  const std::uint32_t number = posted_++;
  ring_.header().claimed_for[request].store(0, std::memory_order_relaxed);
  ring_.at(request).stamp.store(shm::SrqRing::posted_stamp(number), std::memory_order_release);
  record_->posted.store(posted_, std::memory_order_release);
  ring_.header().cells[number % shm::kMaxSrqWr].store({number + 1, request}, std::memory_order_release);
}

Status SharedReceiveQueue::modify(const ibv_srq_attr& attr, std::uint32_t mask) {
  if ((mask & IBV_SRQ_MAX_WR) != 0) {
    if (!device().limits().has(IBV_DEVICE_SRQ_RESIZE))
      return Error{EINVAL, "the device's device_cap_flags lack IBV_DEVICE_SRQ_RESIZE"};
    warn_of_adapters("srq-resize", "resizing an SRQ", Error{0, "a ConnectX gives EINVAL; create it at its full size"});
  }
  const std::scoped_lock locked{lock_};
  const std::uint32_t max_wr = (mask & IBV_SRQ_MAX_WR) != 0 ? attr.max_wr : max_wr_;
  const std::uint32_t limit = (mask & IBV_SRQ_LIMIT) != 0 ? attr.srq_limit : record_->limit.load();
  VERBENA_TRY(check_max_wr(max_wr, device().limits()));
  if (const std::size_t held = pool_size_.load() - free_.size(); held > max_wr) {
    return Error{EINVAL, "the SRQ holds {} requests, more than max_wr {}", held, max_wr};
  }
  if (limit > max_wr) return Error{EINVAL, "srq_limit {} exceeds max_wr {}", limit, max_wr};
  free_.reserve(max_wr);
  max_wr_ = max_wr;
  if ((mask & IBV_SRQ_LIMIT) != 0) record_->limit.store(limit);
  return {};
}

ibv_srq_attr SharedReceiveQueue::query() {
  const std::scoped_lock locked{lock_};
  return {max_wr_, max_sge_, record_->limit.load()};
}

const shm::ReceiveRequest* SharedReceiveQueue::take(std::uint32_t request) {
  shm::ReceiveRequest& taken = copies_.at(request);
  if (taken.stamp.load(std::memory_order_acquire) != kOutstanding) return nullptr;
  taken.stamp.store(kCompleted, std::memory_order_relaxed);
  return &taken;
}

void SharedReceiveQueue::retire(std::uint32_t request) {
  const std::scoped_lock locked{lock_};
  free_.push_back(request);
}

void SharedReceiveQueue::flush_claim(CompletionQueue& cq, std::uint32_t request, std::uint32_t qp_number) {
  std::unique_lock locked{lock_};  // Or the request could be posted again between the two checks.
  const shm::ReceiveRequest* taken = ring_.header().claimed_for[request].load() == qp_number ? take(request) : nullptr;
  locked.unlock();
  if (taken != nullptr) push_flushed_receive(cq, *this, request, *taken, qp_number);
}

// A completed request keeps its claim until it is posted again, which changes both stamps under the lock.
bool SharedReceiveQueue::is_held_by(std::uint32_t request, std::uint32_t stamp) {
  const std::scoped_lock locked{lock_};
  return ring_.at(request).stamp.load() == stamp && copies_.at(request).stamp.load() == kOutstanding;
}

void SharedReceiveQueue::reclaim(std::uint32_t stamp) {
  for (std::uint32_t request = 0; request < pool_size_.load(); ++request) {
    if (!is_held_by(request, stamp)) continue;
    const std::uint32_t qp_number = ring_.header().claimed_for[request].load();
    QueuePair* qp =
        qp_number != 0 && !is_xrc() ? device().queues().qps().find(shm::index_of_number(qp_number)) : nullptr;
    CompletionQueue* cq = qp != nullptr && qp->srq() == this ? qp->recv_cq() : xrc_cq_.get();
    if (cq == nullptr || qp_number == 0) {  // Repost it: it has no QP to complete for, and is untouched.
      const std::scoped_lock locked{lock_};
      publish(request);
      continue;
    }
    const std::scoped_lock locked{cq->lock()};
    cq->drain();
    if (is_held_by(request, stamp)) flush_claim(*cq, request, qp_number);
  }
}

void SharedReceiveQueue::serve_requests() {
  if (record_->has_cancelled_request.exchange(false)) reclaim(shm::SrqRing::kCancelled);
  if (record_->limit_reached.exchange(false)) {
    owner().events().raise({.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED}, &events_);
  }
}

}  // namespace verbena::device
