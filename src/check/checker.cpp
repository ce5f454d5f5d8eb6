#include "check/checker.hpp"

#include "check/check.hpp"
#include "device/memory_region.hpp"

namespace verbena::check {
namespace {

using device::ObjectKind;
using device::QueuePair;

bool has_receive_queue(const QueuePair& qp) { return qp.recv_cq() != nullptr && qp.srq() == nullptr; }

const device::WorkQueue& receiving_side(const QueuePair& qp) {
  return qp.srq() != nullptr ? static_cast<const device::WorkQueue&>(*qp.srq()) : qp.receive_queue();
}

}  // namespace

std::unique_ptr<device::Watcher> make_checker(device::Device& device, std::uint64_t seed) {
  return std::make_unique<Checker>(device, seed);
}

void Checker::on_made(device::Object& object) {
  // Before the lock, since the SRQ's own comes first.
  auto* srq =
      object.kind() == ObjectKind::shared_receive_queue ? static_cast<device::SharedReceiveQueue*>(&object) : nullptr;
  const std::uint32_t srq_depth = srq != nullptr ? srq->query().max_wr : 0;
  const std::scoped_lock lock{mutex_};
  leaks_.add(object);
  if (srq != nullptr) {
    add_queue(*srq, {srq->is_xrc() ? Queue::Kind::xrc : Queue::Kind::shared, srq->record().pd,
                     srq->device().process().number_of(srq->index()), srq_depth});
  } else if (object.kind() == ObjectKind::queue_pair) {
    add_qp(static_cast<const QueuePair&>(object));
  } else if (object.kind() == ObjectKind::completion_queue) {
    const auto& cq = static_cast<const device::CompletionQueue&>(object);
    cqs_.try_emplace(&cq.plain, cq, findings_);
  }
}

void Checker::add_queue(const device::WorkQueue& key, Queue queue) {
  queue.random.seed(seeds_());
  queues_.insert_or_assign(&key, std::move(queue));
}

void Checker::add_qp(const QueuePair& qp) {
  if (qp.qp_base.send_cq == nullptr) return;  // An XRC target has no queues.
  const shm::QpRecord& record = qp.record();
  CqDemand& send_cq = cqs_.at(qp.qp_base.send_cq);
  add_queue(qp.send_queue(), {Queue::Kind::send, record.pd, qp.number(), record.cap.max_send_wr, &send_cq, {&qp}});
  send_queues_[qp.number()] = &queues_.at(&qp.send_queue());
  send_cq.add_queue(qp.send_queue(), record.cap.max_send_wr);
  if (qp.recv_cq() == nullptr) return;

  CqDemand& recv_cq = cqs_.at(qp.qp_base.recv_cq);
  if (has_receive_queue(qp))
    add_queue(qp.receive_queue(), {Queue::Kind::receive, record.pd, qp.number(), record.cap.max_recv_wr, &recv_cq});
  Queue& receiving = queues_.at(&receiving_side(qp));
  receiving.qps.insert(&qp);
  recv_cq.add_queue(receiving_side(qp), receiving.depth);
}

void Checker::remove_qp(const QueuePair& qp) {
  if (queues_.erase(&qp.send_queue()) == 0) return;
  send_queues_.erase(qp.number());
  cqs_.at(qp.qp_base.send_cq).remove_queue(qp.send_queue());
  if (qp.recv_cq() == nullptr) return;
  cqs_.at(qp.qp_base.recv_cq).remove_queue(receiving_side(qp));
  has_receive_queue(qp) ? queues_.erase(&qp.receive_queue()) : queues_.at(qp.srq()).qps.erase(&qp);
}

void Checker::remove_address_handle(std::uint32_t serial) {
  for (auto user = datagrams_.lower_bound({serial, nullptr}); user != datagrams_.end() && user->first == serial;
       ++user) {
    Request& request = *user->second;
    if (!request.queue->is_live() || may_know_of_end(request)) continue;
    accuse(request, "had its address handle destroyed while it was outstanding",
           Error{0, "some adapters read the handle only when they send; first poll the completion"});
  }
}

void Checker::on_destroyed(const device::Object& object) {
  const std::scoped_lock lock{mutex_};
  leaks_.remove(object);
  if (object.kind() == ObjectKind::queue_pair) {
    remove_qp(static_cast<const QueuePair&>(object));
  } else if (object.kind() == ObjectKind::address_handle) {
    remove_address_handle(object.serial());
  } else if (object.kind() == ObjectKind::completion_queue) {
    cqs_.erase(&static_cast<const device::CompletionQueue&>(object).plain);
  } else if (object.kind() == ObjectKind::shared_receive_queue) {
    const auto srq = queues_.find(&static_cast<const device::SharedReceiveQueue&>(object));
    if (srq == queues_.end()) return;
    clear(srq->second, false);
    queues_.erase(srq);
  }
}

void Checker::on_reset(const QueuePair& qp, bool had_failed) {
  const std::scoped_lock lock{mutex_};
  if (qp.qp_base.send_cq != nullptr) clear(queues_.at(&qp.send_queue()), !had_failed);
  if (has_receive_queue(qp)) clear(queues_.at(&qp.receive_queue()), !had_failed);
}

void Checker::clear(Queue& queue, bool is_live) {
  while (!queue.requests.empty()) {
    if (is_live) inspect(queue.requests.begin()->second);
    retire(queue, queue.requests.begin()->first);
  }
  queue.posted = queue.finished = 0;
}

void Checker::on_closing(const device::Context& context) {
  const std::scoped_lock lock{mutex_};
  leaks_.warn(findings_, &context);
}

// The lock may be held by a thread that exit() has interrupted.
void Checker::before_exit() {
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (!lock) return;
  for (auto& [handle, cq] : cqs_) cq.judge_sizes();
  leaks_.warn(findings_, nullptr);
}

void Checker::warn(const Error& subject, const Error& reason) {
  const os::CallStack stack = os::CallStack::capture();
  const std::scoped_lock lock{mutex_};
  findings_.warn(subject, reason, stack);
}

void Checker::on_registered(const device::MemoryRegion& region) {
  const std::scoped_lock lock{mutex_};
  regions_.add(region.lkey);
}

void Checker::on_revoked(const device::MemoryRegion& revoked) {
  std::unique_lock lock{mutex_};
  const std::shared_ptr<Region> region = regions_.remove(revoked.lkey);
  if (!region) return;
  if (const std::uint32_t key = region->shadow_key; key != 0) {
    lock.unlock();
    regions_.revoke_shadow_key(key);
    lock.lock();
  }
  for (Request* request : guards_.requests_in(region->range)) {
    if (std::ranges::count(request->pieces, region, &Piece::region) == 0) continue;
    if (request->queue->is_live() && !may_know_of_end(*request)) {
      inspect(*request);
      accuse(
          *request, "had its memory deregistered while it was outstanding",
          Error{0, "lkey {x} is gone; first poll the completion, or destroy the QP or move it to ERR", region->lkey});
    }
    guards_.lift(*request);
  }
  region->is_registered = false;
}

bool Checker::check_remote_use(std::uint32_t rkey, os::AddressRange memory) {
  const std::scoped_lock lock{mutex_};
  ++news_;
  Region* const region = regions_.behind(rkey);
  if (region == nullptr) return true;
  if (!region->is_used_by_peers) {
    regions_.note_use_by_peer(*region);
    guards_.lift_all(region->range);
  }
  if (!region->has_lost(memory)) return true;
  findings_.add(Error{0, "a peer used rkey {x} after its memory was unmapped", rkey},
                Error{0,
                      "an adapter would reach the old pages of the {} bytes at {x}; deregister before unmapping. They "
                      "were registered here:",
                      region->range.size(), region->range.begin},
                region->stack);
  return false;
}

void Checker::on_stale_rkey(std::uint32_t qp_number, std::uint32_t rkey) {
  const std::scoped_lock lock{mutex_};
  Queue& queue = *send_queues_.at(qp_number);
  if (Request* request = queue.find(queue.finished + 1)) {
    accuse(*request, "uses a key after its memory was unmapped",
           Error{0, "the target has unmapped the memory of rkey {x}; it must deregister first, and hand out a new key",
                 rkey});
  }
}

}  // namespace verbena::check
