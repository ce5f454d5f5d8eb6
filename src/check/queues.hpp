// The checker's record of each work queue and CQ.
#pragma once

#include <map>
#include <random>
#include <set>

#include "check/cq_size_check.hpp"
#include "check/request.hpp"
#include "device/queue_pair.hpp"

namespace verbena::check {

// A send queue, a receive queue or an SRQ.
struct Queue {
  enum class Kind : std::uint8_t { send, receive, shared, xrc };

  Kind kind;
  std::uint32_t pd;
  std::uint32_t number;  // Of the QP or SRQ.
  std::uint32_t depth;
  CqSizeCheck* cq = nullptr;  // Null for an SRQ.
  std::set<const device::QueuePair*> qps;
  // Each queue has its own, so that a seed gives it the same delays whatever other queues do.
  std::minstd_rand random;

  // By Completion::mark. The completions of a QP's own receive queue have no mark, and are counted instead.
  std::map<std::uint32_t, Request> requests;
  std::uint32_t posted = 0;
  std::uint32_t finished = 0;

  bool is_srq() const { return kind == Kind::shared || kind == Kind::xrc; }
  // Whether the device may yet use the buffers of its requests.
  bool is_live() const {
    return kind == Kind::xrc || std::ranges::any_of(qps, [](const auto* qp) { return qp->state() != IBV_QPS_ERR; });
  }
  Request* find(std::uint32_t mark) {
    const auto found = requests.find(mark);
    return found != requests.end() ? &found->second : nullptr;
  }
};

inline bool has_receive_queue(const device::QueuePair& qp) { return qp.recv_cq() != nullptr && qp.srq() == nullptr; }

class Queues {
 public:
  explicit Queues(std::uint64_t seed) : seeds_(seed) {}

  void add_queue(const device::WorkQueue& key, Queue queue) {
    queue.random.seed(seeds_());
    queues_.insert_or_assign(&key, std::move(queue));
  }

  void remove_queue(const device::WorkQueue& key) { queues_.erase(&key); }
  void add_qp(const device::QueuePair& qp) {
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

  void remove_qp(const device::QueuePair& qp) {
    if (queues_.erase(&qp.send_queue()) == 0) return;
    send_queues_.erase(qp.number());
    cqs_.at(qp.qp_base.send_cq).remove_queue(qp.send_queue());
    if (qp.recv_cq() == nullptr) return;
    cqs_.at(qp.qp_base.recv_cq).remove_queue(receiving_side(qp));
    has_receive_queue(qp) ? queues_.erase(&qp.receive_queue()) : queues_.at(qp.srq()).qps.erase(&qp);
  }

  void add_cq(const device::CompletionQueue& cq, Findings& findings) { cqs_.try_emplace(&cq.plain, cq, findings); }
  void remove_cq(const device::CompletionQueue& cq) { cqs_.erase(&cq.plain); }

  bool contains(const device::WorkQueue& key) const { return queues_.contains(&key); }
  Queue& at(const device::WorkQueue& key) { return queues_.at(&key); }
  Queue& send_queue_of(std::uint32_t qp_number) { return *send_queues_.at(qp_number); }
  void check_cq_sizes() {
    for (auto& [handle, cq] : cqs_) cq.check_cq_sizes();
  }

 private:
  static const device::WorkQueue& receiving_side(const device::QueuePair& qp) {
    return qp.srq() != nullptr ? static_cast<const device::WorkQueue&>(*qp.srq()) : qp.receive_queue();
  }

  std::map<const ibv_cq*, CqSizeCheck> cqs_;
  std::unordered_map<const device::WorkQueue*, Queue> queues_;
  std::unordered_map<std::uint32_t, Queue*> send_queues_;  // By QP number.
  std::mt19937_64 seeds_;
};

}  // namespace verbena::check
