#include "check/queues.hpp"

namespace verbena::check {
namespace {

using device::QueuePair;

const device::WorkQueue& receiving_side(const QueuePair& qp) {
  return qp.srq() != nullptr ? static_cast<const device::WorkQueue&>(*qp.srq()) : qp.receive_queue();
}

}  // namespace

void Queues::add_queue(const device::WorkQueue& key, Queue queue) {
  queue.random.seed(seeds_());
  queues_.insert_or_assign(&key, std::move(queue));
}

void Queues::add_qp(const QueuePair& qp) {
  if (qp.qp_base.send_cq == nullptr) return;  // An XRC target has no queues.
  const shm::QpRecord& record = qp.record();
  CqSizeCheck& send_cq = cqs_.at(qp.qp_base.send_cq);
  add_queue(qp.send_queue(), {Queue::Kind::send, record.pd, qp.number(), record.cap.max_send_wr, &send_cq, {&qp}});
  send_queues_[qp.number()] = &queues_.at(&qp.send_queue());
  send_cq.add_queue(qp.send_queue(), record.cap.max_send_wr);
  if (qp.recv_cq() == nullptr) return;

  CqSizeCheck& recv_cq = cqs_.at(qp.qp_base.recv_cq);
  if (has_receive_queue(qp))
    add_queue(qp.receive_queue(), {Queue::Kind::receive, record.pd, qp.number(), record.cap.max_recv_wr, &recv_cq});
  Queue& receiving = queues_.at(&receiving_side(qp));
  receiving.qps.insert(&qp);
  recv_cq.add_queue(receiving_side(qp), receiving.depth);
}

void Queues::remove_qp(const QueuePair& qp) {
  if (queues_.erase(&qp.send_queue()) == 0) return;
  send_queues_.erase(qp.number());
  cqs_.at(qp.qp_base.send_cq).remove_queue(qp.send_queue());
  if (qp.recv_cq() == nullptr) return;
  cqs_.at(qp.qp_base.recv_cq).remove_queue(receiving_side(qp));
  has_receive_queue(qp) ? queues_.erase(&qp.receive_queue()) : queues_.at(qp.srq()).qps.erase(&qp);
}

}  // namespace verbena::check
