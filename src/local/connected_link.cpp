#include "local/connected_link.hpp"

#include "device/watcher.hpp"
#include "os/backoff.hpp"
#include "report/report.hpp"

namespace verbena::local {
namespace {

// Each search for a process that is not there is a system call at least.
constexpr auto kBetweenSearches = std::chrono::milliseconds{10};

// The key that a hazard guard for this request has to name.
std::uint32_t key_used_by(const SendRequest& request) {
  return request.operation->kind == Operation::Kind::send ? device::kAnyLkey : shm::key_index(request.remote.rkey);
}

}  // namespace

ConnectedLink::ConnectedLink(const device::AddressSpace& memory, Peers& peers, RelayWatch& own_relays,
                             device::SendContext& context)
    : context_(context),
      own_(*context.record),
      self_(peers.self().id()),
      is_xrc_(own_.type == IBV_QPT_XRC_SEND),
      is_reliable_(own_.type != IBV_QPT_UC),
      transfer_(own_relays, context, self_),
      memory_(memory),
      peers_(peers),
      own_relays_(own_relays) {}

// Finding the peer now keeps that cost off the first request, and tells a peer that dies from one that never existed.
void ConnectedLink::connect() {
  peer_number_ = own_.attr.dest_qp_num;
  find_peer();
  next_search_ = {};
}

// The fast path.

[[gnu::flatten]] bool ConnectedLink::try_fast_path(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  if (!allows_fast_path_) return false;
  const bool is_write = device::kOperations[wr.opcode].kind == Operation::Kind::write;
  const device::HazardGuard guard{peer_->accessor(), destination_.via.queue,
                                  is_write ? shm::key_index(wr.wr.rdma.rkey) : device::kAnyLkey};
  if (!is_connection_unchanged()) return false;
  if (!(is_write ? fast_write(wr, data, length) : fast_send(wr, data, length))) {
    if (destination_.receiver) destination_.receiver->hold();  // execute() takes over any claimed SRQ request.
    return false;
  }
  context_.next_psn = psn_after(length);
  responder_->expected_psn.store(context_.next_psn, std::memory_order_relaxed);
  return true;
}

inline bool ConnectedLink::is_connection_unchanged() const {
  return peer_->presence().is_alive() && responder_->status.load() == validated_->first &&
         own_.status.load(std::memory_order_relaxed) == validated_->second &&
         responder_->expected_psn.load(std::memory_order_relaxed) == context_.next_psn;
}

inline const shm::KeyRecord* ConnectedLink::find_write_target(std::uint32_t rkey, std::uint64_t address,
                                                              std::uint32_t length) const {
  if ((responder_->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) == 0) return nullptr;
  return find_rkey(destination_.scope, rkey, address, length, IBV_ACCESS_REMOTE_WRITE);
}

inline bool ConnectedLink::fast_write(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  const auto& target = wr.wr.rdma;
  const shm::KeyRecord* record = find_write_target(target.rkey, target.remote_addr, length);
  if (record == nullptr) return false;
  const shm::KeyRecord& region = device::region_of(*destination_.scope.keys, *record);
  const std::uint64_t address = record->address_of(target.remote_addr);
  std::byte* memory = region.needs_no_page_check() ? peer_->find_whole_mapping(region, address, length) : nullptr;
  if (memory == nullptr || undelivered_.overlaps(*peer_, {address, address + length})) return false;
  if (wr.opcode == IBV_WR_RDMA_WRITE) return copy_bytes_in_order(memory, data, length), true;

  if (!destination_.receiver || destination_.receiver->next(self_) == nullptr) return false;
  Receiver& receiver = *destination_.receiver;
  const shm::RingEntry::Header header =
      receiver.header_for(wr.opcode, wr.send_flags, length, wr.imm_data, context_.number);
  const std::scoped_lock locked{receiver.ring().lock()};
  if (!receiver.ring().has_room(header)) return false;
  copy_bytes_in_order(memory, data, length);
  receiver.ring().publish(header, [](std::byte*) {});
  receiver.consume(/*is_only_sender=*/true);
  return true;
}

inline bool ConnectedLink::fast_send(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  if (!destination_.receiver) return false;
  Receiver& receiver = *destination_.receiver;
  const shm::ReceiveRequest* receive = receiver.next(self_);
  if (receive == nullptr || receive->scatter_list().empty()) return false;
  const ibv_sge& sge = receive->scatter_list().front();
  const auto* record = find_lkey(receiver.scope(), {sge.addr, length, sge.lkey}, IBV_ACCESS_LOCAL_WRITE);
  if (sge.length < length || record == nullptr || !record->needs_no_page_check()) return false;
  const os::AddressRange target{record->address_of(sge.addr), record->address_of(sge.addr) + length};

  std::byte* memory =
      length > shm::RingEntry::kInlineBytes ? peer_->find_whole_mapping(*record, target.begin, length) : nullptr;
  if (memory != nullptr ? undelivered_.overlaps(*peer_, target)
                        : !undelivered_.follow(peer_, destination_.via, receiver.shared_ring()))
    return false;
  shm::RingEntry::Header header = receiver.header_for(wr.opcode, wr.send_flags, length, wr.imm_data, context_.number);
  if (memory == nullptr) header.flags |= shm::RingEntry::kHasPayload;
  const std::scoped_lock locked{receiver.ring().lock()};
  if (length > shm::CompletionRing::kMaxPayload || !receiver.ring().has_room(header)) return false;
  if (memory != nullptr) copy_bytes_in_order(memory, data, length);
  receiver.ring().publish(header, [&](std::byte* to) { copy_bytes(to, data, length); });
  if (memory == nullptr) undelivered_.add(target);
  receiver.consume(/*is_only_sender=*/true);
  return true;
}

// WRITEs that are left in flight for the owner. Like the fast path, this can only succeed or decline.

[[gnu::flatten]] bool ConnectedLink::offer_write(const SendRequest& request, const device::Buffers& buffers) {
  if (request.operation->kind != Operation::Kind::write || request.length == 0 || !allows_fast_path_ || !is_reliable_ ||
      is_admitted_ || context_.watcher != nullptr || arrival_.is_open()) {
    return false;
  }
  const bool is_streamed = !request.operation->takes_receive();
  if (is_streamed ? request.length > shm::RelayChunk::kInlineBytes || !stream_.is_wanted(request.polls_before)
                  : stream_.is_open() || !destination_.receiver) {
    return false;
  }
  const SendRequest::Remote& target = request.remote;
  const device::HazardGuard guard{peer_->accessor(), destination_.via.queue, shm::key_index(target.rkey)};
  const shm::KeyRecord* record =
      is_connection_unchanged() ? find_write_target(target.rkey, target.address, request.length) : nullptr;
  if (record == nullptr) return false;
  const device::Buffer remote{record->address_of(target.address), static_cast<std::uint32_t>(request.length),
                              target.rkey, &device::region_of(*destination_.scope.keys, *record)};
  if (!remote.record->needs_no_page_check() || undelivered_.overlaps(*peer_, remote.range()) ||
      peer_->find_whole_mapping(*remote.record, remote.address, remote.length) != nullptr) {
    return false;
  }
  if (!(is_streamed ? stream_.offer(peer_->relay(), destination_.via, remote, buffers)
                    : arrival_.offer(*destination_.receiver, context_, request, remote, buffers))) {
    return false;
  }
  psn_of_last_offer_ = std::exchange(context_.next_psn, psn_after(remote.length));
  responder_->expected_psn.store(context_.next_psn, std::memory_order_relaxed);
  return true;
}

Verdict ConnectedLink::take_outcome() {
  // Withdrawing is of no use to a QP that has failed, and its last message should still arrive.
  if (arrival_.is_open() && own_.state() == IBV_QPS_ERR) return arrival_.end(), Verdict::done();
  const std::uint32_t earlier = arrival_.is_open() ? 0 : stream_.size() - 1;  // Each of a stream is one packet.
  const OfferOutcome outcome =
      arrival_.is_open() ? arrival_.take_outcome(*peer_, destination_.via) : stream_.take_outcome(!context_.is_posting);
  if (outcome == OfferOutcome::in_flight) return context_.is_posting ? Verdict::in_flight() : keep_in_flight();
  in_flight_since_ = {};
  if (outcome == OfferOutcome::withdrawn) return take_back((psn_of_last_offer_ - earlier) & kMask24);
  transfer_.note_method(shm::kByOffer);
  return Verdict::done();
}

Verdict ConnectedLink::keep_in_flight() {
  const os::Instant now = os::coarse_now();
  if (in_flight_since_ == os::Instant{}) in_flight_since_ = now;
  if (now - kLongWait > in_flight_since_) [[unlikely]] {
    in_flight_since_ = os::Instant::max();
    report("peer-stopped", Error{0, "QP {x} is waiting for process {}", context_.number, peer_->presence().pid},
           Error{0, "it stopped while it was placing this QP's RDMA WRITE"});
  }
  return Verdict::in_flight();
}

Verdict ConnectedLink::take_back(std::uint32_t first_psn) {
  stream_.end();
  context_.next_psn = first_psn;
  const device::HazardGuard guard{peer_->accessor(), destination_.via.queue, device::kNoKey};
  if (responder_->status.load().epoch == target_epoch_) responder_->expected_psn.store(first_psn);
  return Verdict::waiting("the peer has not taken the offer");
}

// The path of every other request.

// Flattened, because after a system call the processor mispredicts every return.
[[gnu::flatten]] Verdict ConnectedLink::execute(const SendRequest& request, const device::Buffers& buffers) {
  if (offer_write(request, buffers)) return Verdict::in_flight();
  if (stream_.is_open() || arrival_.is_open()) [[unlikely]]
    return Verdict::waiting("earlier WRITEs are in flight");
  if (const Verdict verdict = run(request, buffers); !verdict.is_done()) [[unlikely]]
    VERBENA_UNLESS_DONE(apply_at_requester(request, verdict));
  context_.next_psn = psn_after(request.length);
  forget_request();
  return Verdict::done();
}

inline Verdict ConnectedLink::run(const SendRequest& request, const device::Buffers& buffers) {
  if (!peer_) [[unlikely]] {
    if (MaybeFault fault = find_peer()) return *fault;
  }
  const shm::Access access = device::access_of(request);
  device::Buffers word;
  if (access.is_atomic()) [[unlikely]] {
    word.add({reinterpret_cast<std::uint64_t>(&word_), sizeof word_});
    if (!access.returns_data()) buffers.gather(word.begin()->data());
  }
  const device::Buffers& local = access.is_atomic() ? word : buffers;
  if (local.empty() && transfer_.has_begun()) [[unlikely]]
    return Verdict::done();  // A READ whose buffers are no longer valid.
  const Transfer::Message message{access, local.empty() ? 0 : static_cast<std::uint32_t>(request.length), local};

  for (bool finished = false; !finished;) {
    // Collect the relay's answers first: a peer that has seen the last byte may already have destroyed its QP.
    if (transfer_.is_relaying()) [[unlikely]] {
      const Transfer::Step answer = transfer_.await_relay(message);
      if (answer == Transfer::Step::waiting)
        return Verdict::waiting("the peer{pid} has not yet copied the data; is it stopped?");
      if (answer == Transfer::Step::finished && !request.operation->takes_receive()) break;
    }
    VERBENA_UNLESS_DONE(is_xrc_ ? step_through_srq(request, message, finished) : step(request, message, finished));
  }
  if (access.is_atomic() && access.returns_data() && !buffers.empty()) [[unlikely]]
    buffers.scatter(0, word.begin()->data(), sizeof word_);
  if (is_xrc_) [[unlikely]] {
    const device::HazardGuard guard{peer_->accessor(), shm::QueueId::of_qp(peer_index()), device::kNoKey};
    if (responder_->status.load().epoch == target_epoch_) responder_->expected_psn.store(psn_after(request.length));
  }
  return Verdict::done();
}

// Moves as much of the message as one hazard guard may cover. The QP and the keys are checked anew for each step.
inline Verdict ConnectedLink::step(const SendRequest& request, const Transfer::Message& message, bool& finished) {
  const device::HazardGuard guard{peer_->accessor(), shm::QueueId::of_qp(peer_index()), key_used_by(request)};
  if (!peer_->presence().is_alive()) [[unlikely]] {
    return Fault{faults::kPeerDead, "the peer's process, pid {}, has ended", peer_->presence().pid};
  }
  if (const Verdict verdict = check_responder(request); !verdict.is_done()) return apply_at_responder(request, verdict);
  if (const Verdict verdict = respond(request, message, finished); !verdict.is_done())
    return apply_at_responder(request, verdict);
  return Verdict::done();
}

Verdict ConnectedLink::step_through_srq(const SendRequest& request, const Transfer::Message& message, bool& finished) {
  {
    const device::HazardGuard guard{peer_->accessor(), shm::QueueId::of_qp(peer_index()), device::kNoKey};
    if (const Verdict verdict = check_responder(request); !verdict.is_done())
      return apply_at_responder(request, verdict);
  }
  if (const MaybeFault fault = select_srq(request.srq_number & kMask24)) return apply_at_responder(request, *fault);
  const device::HazardGuard guard{destination_.peer->accessor(), destination_.via.queue, key_used_by(request)};
  if (const MaybeFault fault = revalidate_srq()) return apply_at_responder(request, *fault);
  if (const Verdict verdict = respond(request, message, finished); !verdict.is_done())
    return apply_at_responder(request, verdict);
  return Verdict::done();
}

inline Verdict ConnectedLink::check_responder(const SendRequest& request) {
  const std::pair statuses{responder_->status.load(), own_.status.load(std::memory_order_relaxed)};
  if (validated_ != statuses) [[unlikely]] {
    VERBENA_UNLESS_DONE(revalidate(statuses.first, statuses.second));
  }
  if (is_admitted_) return Verdict::done();
  const std::uint32_t expected = responder_->expected_psn.load(std::memory_order_relaxed);
  if (expected != context_.next_psn && is_reliable_) [[unlikely]] {
    return device::explain_psn(context_.next_psn, expected);
  }
  if (MaybeFault fault = check_request(request, own_.attr, responder_->attr, context_.reads_in_flight)) return *fault;
  return Verdict::done();
}

inline Verdict ConnectedLink::respond(const SendRequest& request, const Transfer::Message& message, bool& finished) {
  const Operation& operation = *request.operation;
  const bool is_send = operation.kind == Operation::Kind::send;
  Peer& peer = *destination_.peer;
  device::Buffers remote;
  if (!is_send) {
    if (MaybeFault fault = check_rkey(destination_.scope, request, remote)) return *fault;
    if (rkey_check_ != RkeyCheck::needless) [[unlikely]] {
      VERBENA_UNLESS_DONE(await_rkey_check(request, remote));
    }
  }
  if (operation.takes_receive()) {
    const shm::ReceiveRequest* receive = nullptr;
    if (MaybeFault fault = find_receive(receive)) return *fault;
    if (is_send) {
      if (MaybeFault fault = check_scatter_list(destination_.receiver->scope(), *receive, message.length, remote)) {
        return *fault;
      }
    }
    if (operation.receive_flags == IBV_WC_WITH_INV) [[unlikely]] {
      if (MaybeFault fault = check_invalidation(faults::kRemoteAccess, destination_.scope, request.immediate))
        return *fault;
    }
  }
  const bool in_ring = is_send && travels_in_ring(message.length, remote);
  if (!in_ring && undelivered_.overlaps(peer, remote)) [[unlikely]]
    return wait_for_delivery(operation);
  const device::ErrorClass& unreachable = is_send ? faults::kReceiveProtection : faults::kRemoteAccess;
  if (peer.is_self()) {
    if (MaybeFault fault = memory_.prepare_access(unreachable, remote, message.access.changes_memory())) return *fault;
  }
  if (!is_admitted_ && !is_xrc_) responder_->expected_psn.store(psn_after(request.length), std::memory_order_relaxed);
  is_admitted_ = true;

  const auto moved = in_ring ? Transfer::Step::finished : transfer_.advance(peer, destination_.via, message, remote);
  if (moved != Transfer::Step::finished) [[unlikely]] {
    if (moved == Transfer::Step::failed) return transfer_.explain_failure(unreachable);
    if (operation.takes_receive()) destination_.receiver->hold();
    if (moved == Transfer::Step::waiting) return Verdict::waiting("another QP is using the relay to the peer");
    return Verdict::done();
  }
  if (operation.takes_receive()) {
    VERBENA_UNLESS_DONE(publish_arrival(request, message.local, in_ring ? &remote : nullptr));
  }
  finished = true;
  return Verdict::done();
}

inline MaybeFault ConnectedLink::find_receive(const shm::ReceiveRequest*& receive) {
  if (!destination_.receiver) [[unlikely]] {
    if (MaybeFault fault = attach_receiver()) return fault;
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

// A sender that takes each receive as soon as it is posted steals every cache line from the receiver, which then never
// gets ahead again. So the first retry waits until the receiver has had time to refill part of its queue.
void ConnectedLink::let_receives_gather() {
  constexpr auto kForEachSlot = std::chrono::nanoseconds{10};
  const std::uint32_t slots = std::min(destination_.receiver->own_queue_slots(), 1024U);
  const os::Instant until = *std::exchange(receives_ran_out_, std::nullopt) + slots * kForEachSlot;
  while (os::Clock::now() < until) os::relax_cpu();
}

// Two copies, the second by the owner, beat a system call up to a good size; and a message that fits the entry saves
// the owner fetching a second cache line. Whether pages that need a check are there, only a Transfer can find out.
inline bool ConnectedLink::travels_in_ring(std::uint32_t length, const device::Buffers& remote) {
  if (length == 0) return true;
  if (length > shm::CompletionRing::kMaxPayload || transfer_.has_begun()) return false;
  bool is_mapped = length > shm::RingEntry::kInlineBytes;
  for (const device::Buffer& buffer : remote) {
    if (!buffer.record->needs_no_page_check()) [[unlikely]]
      return false;
    is_mapped =
        is_mapped && destination_.peer->find_whole_mapping(*buffer.record, buffer.address, buffer.length) != nullptr;
  }
  return !is_mapped && undelivered_.follow(destination_.peer, destination_.via, destination_.receiver->shared_ring());
}

// `payload_target` is where the owner will put the payload, if that travels in the completion ring.
inline Verdict ConnectedLink::publish_arrival(const SendRequest& request, const device::Buffers& payload,
                                              const device::Buffers* payload_target) {
  Receiver& receiver = *destination_.receiver;
  shm::RingEntry::Header header = receiver.header_for(request, context_.number);
  if (payload_target != nullptr) header.flags |= shm::RingEntry::kHasPayload;
  const std::scoped_lock locked{receiver.ring().lock()};
  if (!receiver.ring().has_room(header)) [[unlikely]]
    return wait_for_room();
  if (request.operation->receive_flags == IBV_WC_WITH_INV) [[unlikely]] {
    // Only this link can use the window, so there is no guard to wait for.
    std::uint32_t rkey = request.immediate;
    destination_.peer->view().keys()[shm::key_index(rkey)].rkey.compare_exchange_strong(rkey, 0);
  }
  receiver.ring().publish(header, [&](std::byte* to) { payload.gather(to); });
  if (payload_target != nullptr) {
    for (const device::Buffer& buffer : *payload_target) undelivered_.add(buffer.range());
  }
  receiver.consume(/*is_only_sender=*/true);
  return Verdict::done();
}

// The slow paths, taken only when something has changed or gone wrong.

MaybeFault ConnectedLink::find_peer() {
  const auto nobody = [this] {
    fabric::Session& session = peers_.self().session();
    const Status arrives = device::check_arrives_here(session, own_.path().route);
    if (!arrives) return Fault{faults::kNoAnswer, arrives.error()};
    const Error unexplained{0, "no process of this fabric has QP {x}; check dest_qp_num, and that the peer still runs",
                            peer_number_};
    return Fault{faults::kNoAnswer,
                 session.neighbours().explain_empty_slot(shm::slot_of_number(peer_number_)).value_or(unexplained)};
  };
  if (os::Clock::now() < next_search_) return nobody();
  auto found = peers_.find(shm::slot_of_number(peer_number_));
  if (!found) {
    next_search_ = os::Clock::now() + kBetweenSearches;
    return Peers::is_absence(found.error()) ? nobody() : Fault{faults::kOutOfResources, found.error()};
  }
  const auto record = (*found)->view().qps().map(peer_index());
  if (!record) return Fault{faults::kOutOfResources, record.error()};
  peer_ = std::move(*found);
  responder_ = *record;
  if (!is_xrc_) destination_.peer = peer_;
  return std::nullopt;
}

Verdict ConnectedLink::revalidate(shm::StateWord status, shm::StateWord own_status) {
  validated_.reset();
  allows_fast_path_ = false;
  if (status.epoch != target_epoch_) {
    forget_request();
    if (!is_xrc_) destination_.receiver.reset();
    target_epoch_ = status.epoch;
  }
  if (status.is_changing() && status.receives()) return Verdict::waiting("the peer is modifying its QP");
  if (MaybeFault fault = device::check_receives(peer_number_, status, *responder_, own_.type)) return *fault;

  const std::uint32_t own_migrations = own_.migrations.load(), peer_migrations = responder_->migrations.load();
  if (own_migrations < peer_migrations && own_.has_alternate_path.load()) {
    peers_.self().view().migrate_qp(shm::index_of_number(context_.number), own_migrations);
  }
  if (const Status arrives = device::check_arrives_here(peers_.self().session(), own_.path().route); !arrives) {
    return Fault{faults::kNoAnswer, arrives.error()};
  }
  if (MaybeFault fault = device::check_path_up(own_, *responder_)) return *fault;
  if (MaybeFault fault = device::check_connected_back(context_.number, own_, *responder_)) return *fault;
  if (own_migrations > peer_migrations) peer_->view().migrate_qp(peer_index(), peer_migrations);
  if (status.state == IBV_QPS_RTR) peer_->view().notify_qp(peer_index(), shm::kNoticeFirstPacket);

  xrc_domain_ = responder_->xrc_domain;
  rnr_timer_ = responder_->attr.min_rnr_timer;
  if (!is_xrc_) {
    destination_.via = {shm::QueueId::of_qp(peer_index()), status.epoch};
    destination_.scope = {&peer_->view().keys(), responder_->pd, responder_->serial};
  }
  validated_.emplace(status, own_status);
  rkey_check_ = responder_->is_watched && !is_xrc_ ? RkeyCheck::due : RkeyCheck::needless;
  allows_fast_path_ = rkey_check_ == RkeyCheck::needless && !is_xrc_ && own_.attr.path_mtu == responder_->attr.path_mtu;
  return Verdict::done();
}

MaybeFault ConnectedLink::select_srq(std::uint32_t srq_number) {
  const std::uint32_t slot = shm::slot_of_number(srq_number);
  if (!peer_->presence().is_alive() && (slot == peer_->presence().id.slot() || !responder_->holders.contains(slot))) {
    return Fault{faults::kPeerDead, "the process of the peer's QP, pid {}, has ended", peer_->presence().pid};
  }
  if (destination_.peer && destination_.srq_number == srq_number && destination_.peer->presence().is_alive()) {
    return std::nullopt;
  }
  cancel();
  destination_ = {};
  auto found = peers_.find(slot);
  if (!found && found.error().code() == EAGAIN) return Fault{faults::kNoAnswer, found.error()};
  if (!found && !Peers::is_absence(found.error())) return Fault{faults::kOutOfResources, found.error()};
  if (!found || shm::index_of_number(srq_number) >= shm::kMaxSrq) {
    return Fault{faults::kMalformedRequest, "there is no SRQ {x}", srq_number};
  }
  destination_.peer = std::move(*found);
  destination_.srq_number = srq_number;
  destination_.via.queue = shm::QueueId::of_srq(shm::index_of_number(srq_number));
  return std::nullopt;
}

MaybeFault ConnectedLink::revalidate_srq() {
  const shm::ProcessView& owner = destination_.peer->view();
  const shm::SrqRecord& srq = owner.srqs()[shm::index_of_number(destination_.srq_number)];
  const shm::StateWord status = srq.status.load();
  if (status.epoch != destination_.via.epoch) {
    forget_request();
    destination_.receiver.reset();
    destination_.via.epoch = status.epoch;
  }
  if (!status.exists() || srq.xrc_domain != xrc_domain_) {
    return device::explain_xrc_srq(peer_number_, destination_.srq_number);
  }
  destination_.scope = {&owner.keys(), srq.pd, 0};
  return std::nullopt;
}

Verdict ConnectedLink::await_rkey_check(const SendRequest& request, const device::Buffers& remote) {
  const std::uint32_t rkey = request.remote.rkey;
  if (rkey_check_ == RkeyCheck::done || request.length == 0) return Verdict::done();
  if (std::exchange(rkey_check_, RkeyCheck::asked) == RkeyCheck::due) {
    responder_->rkey_answer.store({});
    responder_->address_to_check.store(remote.begin()->address);
    responder_->length_to_check.store(remote.begin()->length);
    responder_->rkey_to_check.store(rkey);
    peer_->view().notify_qp(peer_index(), shm::kNoticeRkeyToCheck);
  }
  const shm::QpRecord::RkeyAnswer answer = responder_->rkey_answer.load();
  if (answer.rkey != rkey)
    return Verdict::waiting("the peer{pid} runs with --check, and has not yet looked at the rkey; is it stopped?");
  rkey_check_ = RkeyCheck::done;
  if (answer.is_valid == 0 && context_.watcher != nullptr) context_.watcher->on_stale_rkey(context_.number, rkey);
  return Verdict::done();
}

MaybeFault ConnectedLink::attach_receiver() {
  const auto srq = is_xrc_ ? std::optional{shm::index_of_number(destination_.srq_number)} : std::nullopt;
  auto receiver = Receiver::open(*destination_.peer, peer_number_, srq);
  if (!receiver) return Fault{faults::kOutOfResources, receiver.error()};
  destination_.receiver = std::move(*receiver);
  return std::nullopt;
}

Verdict ConnectedLink::wait_for_room() const {
  destination_.receiver->hold();
  return Verdict::waiting("the peer{pid} has not yet made room for the completion; is it stopped?");
}

Verdict ConnectedLink::wait_for_delivery(const Operation& operation) const {
  if (operation.takes_receive()) destination_.receiver->hold();
  undelivered_.ask_for_delivery();
  return Verdict::waiting("the peer{pid} has not yet placed an earlier SEND in the same bytes; is it stopped?");
}

// Applies the fault's effects to the responder. Called under the guard that the fault was found under.
Verdict ConnectedLink::apply_at_responder(const SendRequest& request, const Verdict& verdict) {
  if (!verdict.has_failed()) return verdict;
  const device::ErrorClass& error_class = verdict.fault().error_class;
  if (!error_class.at_responder || (!is_reliable_ && !error_class.is_in_receive_request())) return verdict;
  // A WRITE with immediate is refused at its first packet, but takes its receive request only at its last.
  const bool has_reached_receive =
      request.operation->kind == Operation::Kind::send ||
      (request.operation->takes_receive() && request.length <= device::mtu_bytes(own_.attr.path_mtu));
  const bool completes_receive = has_reached_receive && error_class.receive != IBV_WC_SUCCESS &&
                                 (destination_.receiver || !attach_receiver()) &&
                                 destination_.receiver->next(self_) != nullptr;
  if (!completes_receive) {
    peer_->view().fail_qp(peer_index(), target_epoch_, error_class.notice);
    return verdict;
  }
  Receiver& receiver = *destination_.receiver;
  shm::RingEntry::Header header = receiver.header_for(request, context_.number);
  header.status = error_class.receive;
  const std::scoped_lock locked{receiver.ring().lock()};
  if (!receiver.ring().has_room(header)) return wait_for_room();
  peer_->view().fail_qp(peer_index(), target_epoch_, 0);  // First, so that whoever polls the error sees ERR.
  receiver.ring().publish(header, [](std::byte*) {});
  receiver.consume(/*is_only_sender=*/true);
  return verdict;
}

// Turns a fault into the requester's verdict. UC never hears of the responder's faults, so those become "done".
Verdict ConnectedLink::apply_at_requester(const SendRequest& request, Verdict verdict) {
  const auto is = [&verdict](const device::ErrorClass& kind) {
    return verdict.has_failed() && verdict.fault().is(kind);
  };
  if (!is_reliable_ && is(faults::kReceiverNotReady)) verdict.why() = device::explain_no_receive(peer_number_);
  const Peer* peer = destination_.peer ? destination_.peer.get() : peer_.get();
  if (peer != nullptr && !is(faults::kLocalProtection)) verdict.why().set_process(peer->presence().pid);
  if (verdict.is_waiting()) return verdict;
  const Fault& fault = verdict.fault();
  const bool is_silence =
      fault.is(faults::kNoAnswer) || fault.is(faults::kReceiverNotReady) || fault.is(faults::kPeerDead);
  if (is_reliable_ || !(is_silence || fault.error_class.at_responder)) {
    transfer_.reset();  // Other QPs may need the relay while this one retries.
    return verdict;
  }
  shm::QpCounters& counters = own_.counters;
  (fault.is(faults::kReceiverNotReady) ? counters.dropped_no_receive
   : is_silence                        ? counters.dropped_no_qp
                                       : counters.dropped_refused)
      .add();
  device::report_drop(*request.operation, context_.number, peer_number_, fault.why);
  cancel();
  return Verdict::done();
}

bool ConnectedLink::ask_to_be_woken() {
  if (transfer_.is_relaying()) return false;  // It is making progress, and other QPs may be waiting for the relay.
  if (!peer_) return true;
  if (responder_->status.load().exists()) responder_->waiter.store(context_.number);
  if (destination_.receiver && destination_.receiver->srq() != shm::QpRecord::kNoSrq)
    destination_.peer->view().srqs()[destination_.receiver->srq()].waiter.store(context_.number);
  return true;
}

void ConnectedLink::forget_request() {
  is_admitted_ = false;
  rkey_check_ = std::min(rkey_check_, RkeyCheck::due);
  transfer_.reset();
}

void ConnectedLink::cancel() {
  if (stream_.is_open()) stream_.settle(own_relays_);
  stream_.end();
  arrival_.end();
  give_up_request();
}

void ConnectedLink::give_up_request() {
  forget_request();
  if (!destination_.receiver || !destination_.receiver->has_claim()) return;
  const device::HazardGuard guard{destination_.peer->accessor(), destination_.via.queue, device::kNoKey};
  const shm::StateWord status = destination_.peer->view().status_of(destination_.via.queue);
  // If the queue has failed or been reset, the owner flushes the claimed request itself.
  if (status.epoch == destination_.via.epoch && status.receives()) destination_.receiver->cancel(self_);
  destination_.receiver.reset();
}

bool ConnectedLink::peer_can_migrate() {
  if (!peer_ && find_peer()) return false;
  const std::uint32_t own_migrations = own_.migrations.load(), peer_migrations = responder_->migrations.load();
  return peer_migrations > own_migrations ||
         (peer_migrations == own_migrations && responder_->has_alternate_path.load());
}

}  // namespace verbena::local
