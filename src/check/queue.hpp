#pragma once

#include <map>
#include <random>
#include <set>

#include "check/cq_demand.hpp"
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
  CqDemand* cq = nullptr;  // Null for an SRQ.
  std::set<const device::QueuePair*> qps;
  // Each has its own, so that what other queues do changes nothing.
  std::minstd_rand random;

  // By the marks of their completions. A receive queue has none, and is numbered like a send queue.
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

}  // namespace verbena::check
