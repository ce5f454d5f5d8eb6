#include "local/connected_link.hpp"

#include "device/connection_rules.hpp"
#include "os/backoff.hpp"

namespace verbena::local {
namespace {

using device::Fault;
using device::Operation;
using device::SendRequest;
using device::Verdict;
namespace faults = device::faults;

// The key that a visit for this request has to name.
std::uint32_t key_used_by(const SendRequest& request) {
  return request.operation->kind == Operation::Kind::send ? device::kAnyLkey : shm::key_index(request.remote.rkey);
}

}  // namespace

Verdict ConnectedLink::execute(const SendRequest& request, const device::Buffers& buffers) {
  if (const Verdict fault = run(request, buffers)) [[unlikely]] {
    if (Verdict outcome = interpret(request, *fault)) return outcome;
  }
  requester_.next_psn = psn_after(request.length);
  forget_request();
  return std::nullopt;
}

inline Verdict ConnectedLink::run(const SendRequest& request, const device::Buffers& buffers) {
  if (!peer_) [[unlikely]] {
    if (Verdict fault = find_peer()) return fault;
  }
  const shm::Access access = device::access_of(request);
  device::Buffers word;
  if (access.is_atomic()) [[unlikely]] {
    word.add({reinterpret_cast<std::uint64_t>(&word_), sizeof word_});
    if (!access.returns_data()) buffers.gather(word.begin()->data());
  }
  const device::Buffers& local = access.is_atomic() ? word : buffers;
  if (local.empty() && transfer_.has_begun()) [[unlikely]]
    return std::nullopt;  // A READ whose buffers have gone meanwhile.
  const Transfer::Message message{access, local.empty() ? 0 : static_cast<std::uint32_t>(request.length), local};

  for (bool finished = false; !finished;) {
    // Answers come first: a peer that has seen the last byte may already have destroyed its QP.
    if (transfer_.is_relaying()) [[unlikely]] {
      const Transfer::Step answer = transfer_.await_owner(*destination_.peer, message);
      if (answer == Transfer::Step::waiting)
        return Fault{faults::kPending, "the peer{pid} has not yet copied the data; is it stopped?"};
      if (answer == Transfer::Step::finished && !request.operation->takes_receive()) break;
    }
    if (Verdict fault = is_xrc_ ? step_through_srq(request, message, finished) : step(request, message, finished)) {
      return fault;
    }
  }
  if (access.is_atomic() && access.returns_data() && !buffers.empty()) [[unlikely]]
    buffers.scatter(0, word.begin()->data(), sizeof word_);
  if (is_xrc_) [[unlikely]] {
    const device::Visit visit{peer_->visitor(), shm::QueueId::of_qp(peer_index()), device::kNoKey};
    if (responder_->status.load().epoch == target_epoch_) responder_->expected_psn.store(psn_after(request.length));
  }
  return std::nullopt;
}

inline Verdict ConnectedLink::step(const SendRequest& request, const Transfer::Message& message, bool& finished) {
  const device::Visit visit{peer_->visitor(), shm::QueueId::of_qp(peer_index()), key_used_by(request)};
  if (!peer_->presence().is_alive()) [[unlikely]] {
    return Fault{faults::kPeerDead, "the peer's process, pid {}, has ended", peer_->presence().pid};
  }
  if (const Verdict fault = check_responder(request)) return refuse(request, *fault);
  if (const Verdict fault = respond(request, message, finished)) return refuse(request, *fault);
  return std::nullopt;
}

Verdict ConnectedLink::step_through_srq(const SendRequest& request, const Transfer::Message& message, bool& finished) {
  {
    const device::Visit visit{peer_->visitor(), shm::QueueId::of_qp(peer_index()), device::kNoKey};
    if (const Verdict fault = check_responder(request)) return refuse(request, *fault);
  }
  if (const Verdict fault = aim_at_srq(request.srq_number & kMask24)) return refuse(request, *fault);
  const device::Visit visit{destination_.peer->visitor(), destination_.gate.queue, key_used_by(request)};
  if (const Verdict fault = revalidate_srq()) return refuse(request, *fault);
  if (const Verdict fault = respond(request, message, finished)) return refuse(request, *fault);
  return std::nullopt;
}

inline Verdict ConnectedLink::check_responder(const SendRequest& request) {
  const std::pair statuses{responder_->status.load(), own_.status.load(std::memory_order_relaxed)};
  if (validated_ != statuses) [[unlikely]] {
    if (Verdict fault = revalidate(statuses.first, statuses.second)) return fault;
  }
  if (is_admitted_) return std::nullopt;
  const std::uint32_t expected = responder_->expected_psn.load(std::memory_order_relaxed);
  if (expected != requester_.next_psn && is_reliable_) [[unlikely]] {
    return device::explain_psn(requester_.next_psn, expected);
  }
  return check_request(request, own_.attr, responder_->attr, requester_.reads_in_flight);
}

inline Verdict ConnectedLink::respond(const SendRequest& request, const Transfer::Message& message, bool& finished) {
  const Operation& operation = *request.operation;
  const bool is_send = operation.kind == Operation::Kind::send;
  Peer& peer = *destination_.peer;
  device::Buffers remote;
  if (!is_send) {
    if (Verdict fault = check_rkey(destination_.domain, request, remote)) return fault;
    if (vetting_ != Vetting::needless) [[unlikely]] {
      if (Verdict pending = have_vetted(request, remote)) return pending;
    }
  }
  if (operation.takes_receive()) {
    const shm::ReceiveRequest* receive = nullptr;
    if (Verdict fault = find_receive(receive)) return fault;
    if (is_send) {
      if (Verdict fault = check_scatter_list(destination_.receiver->domain(), *receive, message.length, remote)) {
        return fault;
      }
    }
    if (operation.receive_flags == IBV_WC_WITH_INV) [[unlikely]] {
      if (Verdict fault = check_invalidation(faults::kRemoteAccess, destination_.domain, request.immediate))
        return fault;
    }
  }
  const bool in_lane = is_send && travels_in_lane(message.length, remote);
  if (!in_lane && undelivered_.overlaps(peer, remote)) [[unlikely]]
    return wait_for_delivery(operation);
  const device::Consequence& unreachable = is_send ? faults::kReceiveProtection : faults::kRemoteAccess;
  if (peer.is_self()) {
    if (Verdict fault = device_.reach(unreachable, remote, message.access.changes_memory())) return fault;
  }
  if (!is_admitted_ && !is_xrc_) responder_->expected_psn.store(psn_after(request.length), std::memory_order_relaxed);
  is_admitted_ = true;

  const auto moved = in_lane ? Transfer::Step::finished : transfer_.advance(peer, destination_.gate, message, remote);
  if (moved != Transfer::Step::finished) [[unlikely]] {
    if (moved == Transfer::Step::failed) return transfer_.explain_failure(unreachable);
    if (operation.takes_receive()) destination_.receiver->hold();
    if (moved == Transfer::Step::waiting) return Fault{faults::kPending, "another QP is using the relay to the peer"};
    return std::nullopt;
  }
  if (operation.takes_receive()) {
    if (Verdict pending = arrive(request, message.local, in_lane ? &remote : nullptr)) return pending;
  }
  finished = true;
  return std::nullopt;
}

inline Verdict ConnectedLink::find_receive(const shm::ReceiveRequest*& receive) {
  if (!destination_.receiver) [[unlikely]] {
    if (Verdict fault = attach_receiver()) return fault;
  }
  if (receives_ran_out_) let_receives_gather();
  receive = destination_.receiver->next(self_);
  if (receive != nullptr) {
    is_starved_ = false;
    return std::nullopt;
  }
  if (!std::exchange(is_starved_, true) && is_reliable_ && !destination_.peer->is_self())
    receives_ran_out_ = os::Clock::now();
  Fault fault = device::explain_not_ready(peer_number_, own_.attr.rnr_retry);
  fault.rnr_timer = rnr_timer_;
  return fault;
}

// A sender that takes each receive as soon as it is posted takes every cache line from under the receiver, which then
// never gets ahead again. So the first retry waits until a part of the queue can have been filled.
void ConnectedLink::let_receives_gather() {
  constexpr auto kForEachSlot = std::chrono::nanoseconds{10};
  const std::uint32_t slots = std::min(destination_.receiver->own_queue_slots(), 1024U);
  const os::Instant until = *std::exchange(receives_ran_out_, std::nullopt) + slots * kForEachSlot;
  while (os::Clock::now() < until) os::relax_cpu();
}

// Two copies, the second by the owner, beat a system call up to a good size; and a message that fits the entry saves
// the owner fetching a second cache line. Whether memory that is not plain is there, only the other ways can find out.
inline bool ConnectedLink::travels_in_lane(std::uint32_t length, const device::Buffers& remote) {
  if (length == 0) return true;
  if (length > shm::Lane::kMaxPayload || transfer_.has_begun()) return false;
  bool is_mapped = length > shm::LaneEntry::kInlineBytes;
  for (const device::Buffer& buffer : remote) {
    if (!buffer.record->is_plain()) [[unlikely]]
      return false;
    is_mapped =
        is_mapped && destination_.peer->find_whole_mapping(*buffer.record, buffer.address, buffer.length) != nullptr;
  }
  return !is_mapped && undelivered_.follow(destination_.peer, destination_.gate, destination_.receiver->shared_lane());
}

// `lane_target` is where the owner will put the payload, if that travels in the lane.
inline Verdict ConnectedLink::arrive(const SendRequest& request, const device::Buffers& payload,
                                     const device::Buffers* lane_target) {
  Receiver& receiver = *destination_.receiver;
  shm::LaneEntry::Header header = receiver.header_for(request, requester_.number);
  if (lane_target != nullptr) header.flags |= shm::LaneEntry::kHasPayload;
  const std::scoped_lock locked{receiver.lane().lock()};
  if (!receiver.lane().has_room(header)) [[unlikely]]
    return wait_for_room();
  if (request.operation->receive_flags == IBV_WC_WITH_INV) [[unlikely]] {
    // Only this link can use the window, so there is no visit to wait for.
    std::uint32_t rkey = request.immediate;
    destination_.peer->view().keys()[shm::key_index(rkey)].rkey.compare_exchange_strong(rkey, 0);
  }
  receiver.lane().publish(header, [&](std::byte* to) { payload.gather(to); });
  if (lane_target != nullptr) {
    for (const device::Buffer& buffer : *lane_target) undelivered_.add(buffer.range());
  }
  receiver.consume(true);
  return std::nullopt;
}

}  // namespace verbena::local
