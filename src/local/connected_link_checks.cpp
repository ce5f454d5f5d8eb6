#include "device/connection_rules.hpp"
#include "local/connected_link.hpp"

namespace verbena::local {
namespace {

using device::Fault;
using device::SendRequest;
using device::Verdict;
namespace faults = device::faults;

// Each search for a process that is not there is a system call at least.
constexpr auto kBetweenSearches = std::chrono::milliseconds{10};

}  // namespace

ConnectedLink::ConnectedLink(device::Device& device, Peers& peers, RelayServer& own_server,
                             device::Requester& requester)
    : requester_(requester),
      own_(*requester.record),
      self_(device.process()),
      is_xrc_(own_.type == IBV_QPT_XRC_SEND),
      is_reliable_(own_.type != IBV_QPT_UC),
      transfer_(own_server, own_.ways_used),
      device_(device),
      peers_(peers) {}

// Finding the peer now keeps that off the first request, and lets its death be told from its never having been there.
void ConnectedLink::connect() {
  peer_number_ = own_.attr.dest_qp_num;
  find_peer();
  next_search_ = {};
}

Verdict ConnectedLink::find_peer() {
  const auto nobody = [this] {
    const Status arrives = device::check_arrives_here(device_.session(), own_.path().route);
    return Fault{faults::kNoAnswer, arrives ? Error{0,
                                                    "no process of this fabric has QP {x}; check dest_qp_num, and that "
                                                    "both ends have the same --fabric",
                                                    peer_number_}
                                            : arrives.error()};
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

Verdict ConnectedLink::revalidate(shm::QueueStatus status, shm::QueueStatus own_status) {
  validated_.reset();
  is_plain_ = false;
  if (status.epoch != target_epoch_) {
    forget_request();
    if (!is_xrc_) destination_.receiver.reset();
    target_epoch_ = status.epoch;
  }
  if (status.is_changing() && status.receives()) return Fault{faults::kPending, "the peer is modifying its QP"};
  if (Verdict fault = device::check_receives(peer_number_, status, *responder_, own_.type)) return fault;

  const std::uint32_t own_migrations = own_.migrations.load(), peer_migrations = responder_->migrations.load();
  if (own_migrations < peer_migrations && own_.has_alternate_path.load()) {
    device_.view().migrate_qp(shm::index_of_number(requester_.number), own_migrations);
  }
  if (const Status arrives = device::check_arrives_here(device_.session(), own_.path().route); !arrives) {
    return Fault{faults::kNoAnswer, arrives.error()};
  }
  if (Verdict fault = device::check_not_severed(own_, *responder_)) return fault;
  if (Verdict fault = device::check_connected_back(requester_.number, own_, *responder_)) return fault;
  if (own_migrations > peer_migrations) peer_->view().migrate_qp(peer_index(), peer_migrations);
  if (status.state == IBV_QPS_RTR) peer_->view().notify_qp(peer_index(), shm::kNoticeFirstPacket);

  xrc_domain_ = responder_->xrc_domain;
  rnr_timer_ = responder_->attr.min_rnr_timer;
  if (!is_xrc_) {
    destination_.gate = {shm::QueueId::of_qp(peer_index()), status.epoch};
    destination_.domain = {&peer_->view().keys(), responder_->pd, responder_->serial};
  }
  validated_.emplace(status, own_status);
  vetting_ = responder_->is_watched && !is_xrc_ ? Vetting::due : Vetting::needless;
  is_plain_ = vetting_ == Vetting::needless && !is_xrc_ && own_.attr.path_mtu == responder_->attr.path_mtu;
  return std::nullopt;
}

Verdict ConnectedLink::aim_at_srq(std::uint32_t srq_number) {
  const std::uint32_t slot = shm::slot_of_number(srq_number);
  if (!peer_->presence().is_alive() && (slot == peer_->presence().id.slot() || !responder_->holders.contains(slot))) {
    return Fault{faults::kPeerDead, "the process of the peer's QP, pid {}, has ended", peer_->presence().pid};
  }
  if (destination_.peer && destination_.srq_number == srq_number && destination_.peer->presence().is_alive()) {
    return std::nullopt;
  }
  abandon();
  destination_ = {};
  auto found = peers_.find(slot);
  if (!found && found.error().code() == EAGAIN) return Fault{faults::kNoAnswer, found.error()};
  if (!found && !Peers::is_absence(found.error())) return Fault{faults::kOutOfResources, found.error()};
  if (!found || shm::index_of_number(srq_number) >= shm::kMaxSrq) {
    return Fault{faults::kMalformedRequest, "there is no SRQ {x}", srq_number};
  }
  destination_.peer = std::move(*found);
  destination_.srq_number = srq_number;
  destination_.gate.queue = shm::QueueId::of_srq(shm::index_of_number(srq_number));
  return std::nullopt;
}

Verdict ConnectedLink::revalidate_srq() {
  const shm::ProcessView& owner = destination_.peer->view();
  const shm::SrqRecord& srq = owner.srqs()[shm::index_of_number(destination_.srq_number)];
  const shm::QueueStatus status = srq.status.load();
  if (status.epoch != destination_.gate.epoch) {
    forget_request();
    destination_.receiver.reset();
    destination_.gate.epoch = status.epoch;
  }
  if (!status.exists() || srq.xrc_domain != xrc_domain_) {
    return device::explain_xrc_srq(peer_number_, destination_.srq_number);
  }
  destination_.domain = {&owner.keys(), srq.pd, 0};
  return std::nullopt;
}

Verdict ConnectedLink::have_vetted(const SendRequest& request, const device::Buffers& remote) {
  const std::uint32_t rkey = request.remote.rkey;
  if (vetting_ == Vetting::done || request.length == 0) return std::nullopt;
  if (std::exchange(vetting_, Vetting::asked) == Vetting::due) {
    responder_->vetted.store({});
    responder_->address_to_vet.store(remote.begin()->address);
    responder_->length_to_vet.store(remote.begin()->length);
    responder_->rkey_to_vet.store(rkey);
    peer_->view().notify_qp(peer_index(), shm::kNoticeRkeyToVet);
  }
  const shm::QpRecord::Vetted answer = responder_->vetted.load();
  if (answer.rkey != rkey)
    return Fault{faults::kPending,
                 "the peer{pid} runs with --check, and has not yet looked at the rkey; is it stopped?"};
  vetting_ = Vetting::done;
  if (answer.is_sound == 0 && device_.watcher() != nullptr) device_.watcher()->on_stale_rkey(requester_.number, rkey);
  return std::nullopt;
}

Verdict ConnectedLink::attach_receiver() {
  Peer& peer = *destination_.peer;
  auto receiver = is_xrc_ ? Receiver::of_xrc_srq(peer, shm::index_of_number(destination_.srq_number), peer_number_)
                          : Receiver::of_qp(peer, peer_number_);
  if (!receiver) return Fault{faults::kOutOfResources, receiver.error()};
  destination_.receiver = std::move(*receiver);
  return std::nullopt;
}

Fault ConnectedLink::wait_for_room() const {
  destination_.receiver->hold();
  return Fault{faults::kPending, "the peer{pid} has not yet made room for the completion; is it stopped?"};
}

Fault ConnectedLink::wait_for_delivery(const device::Operation& operation) const {
  if (operation.takes_receive()) destination_.receiver->hold();
  undelivered_.ask_for_delivery();
  return Fault{faults::kPending, "the peer{pid} has not yet placed an earlier SEND in the same bytes; is it stopped?"};
}

// Does to the responder what the fault would. During the visit that found it.
Verdict ConnectedLink::refuse(const SendRequest& request, const Fault& fault) {
  const device::Consequence& consequence = *fault.consequence;
  if (!consequence.at_responder || (!is_reliable_ && !consequence.is_in_receive_request())) return fault;
  // A WRITE is refused at its first packet, and takes its receive at its last.
  const bool has_reached_receive =
      request.operation->kind == device::Operation::Kind::send ||
      (request.operation->takes_receive() && request.length <= device::mtu_bytes(own_.attr.path_mtu));
  const bool completes_receive = has_reached_receive && consequence.receive != IBV_WC_SUCCESS &&
                                 (destination_.receiver || !attach_receiver()) &&
                                 destination_.receiver->next(self_) != nullptr;
  if (!completes_receive) {
    peer_->view().fail_qp(peer_index(), target_epoch_, consequence.notice);
    return fault;
  }
  Receiver& receiver = *destination_.receiver;
  shm::LaneEntry::Header header = receiver.header_for(request, requester_.number);
  header.status = consequence.receive;
  const std::scoped_lock locked{receiver.lane().lock()};
  if (!receiver.lane().has_room(header)) return wait_for_room();
  peer_->view().fail_qp(peer_index(), target_epoch_, 0);  // First, so that whoever polls the error finds the state too.
  receiver.lane().publish(header, [](std::byte*) {});
  receiver.consume(true);
  return fault;
}

// What a fault means for the requester: nothing, if it is one that UC never hears of.
Verdict ConnectedLink::interpret(const SendRequest& request, Fault fault) {
  if (!is_reliable_ && fault.is(faults::kReceiverNotReady)) fault.why = device::explain_no_receive(peer_number_);
  const Peer* peer = destination_.peer ? destination_.peer.get() : peer_.get();
  if (peer != nullptr && !fault.is(faults::kLocalProtection)) fault.why.set_process(peer->presence().pid);
  if (fault.is(faults::kPending)) return fault;
  const bool is_silence =
      fault.is(faults::kNoAnswer) || fault.is(faults::kReceiverNotReady) || fault.is(faults::kPeerDead);
  if (is_reliable_ || !(is_silence || fault.consequence->at_responder)) {
    transfer_.reset();  // Other QPs may need the relay while this one retries.
    return fault;
  }
  shm::QpCounters& counters = own_.counters;
  (fault.is(faults::kReceiverNotReady) ? counters.dropped_no_receive
   : is_silence                        ? counters.dropped_no_qp
                                       : counters.dropped_refused)
      .add();
  device::report_drop(*request.operation, requester_.number, peer_number_, fault.why);
  abandon();
  return std::nullopt;
}

bool ConnectedLink::ask_to_be_woken() {
  if (transfer_.is_relaying()) return false;  // It is making progress, and other QPs may be waiting for the relay.
  if (!peer_) return true;
  if (responder_->status.load().exists()) responder_->waiter.store(requester_.number);
  if (destination_.receiver && destination_.receiver->srq() != shm::QpRecord::kNoSrq)
    destination_.peer->view().srqs()[destination_.receiver->srq()].waiter.store(requester_.number);
  return true;
}

void ConnectedLink::forget_request() {
  is_admitted_ = false;
  vetting_ = std::min(vetting_, Vetting::due);
  transfer_.reset();
}

void ConnectedLink::abandon() {
  forget_request();
  if (!destination_.receiver || !destination_.receiver->has_claim()) return;
  const device::Visit visit{destination_.peer->visitor(), destination_.gate.queue, device::kNoKey};
  const shm::QueueStatus status = destination_.peer->view().status_of(destination_.gate.queue);
  // Otherwise the owner flushes it with its queue.
  if (status.epoch == destination_.gate.epoch && status.receives()) destination_.receiver->abandon(self_);
  destination_.receiver.reset();
}

bool ConnectedLink::peer_can_migrate() {
  if (!peer_ && find_peer()) return false;
  const std::uint32_t own_migrations = own_.migrations.load(), peer_migrations = responder_->migrations.load();
  return peer_migrations > own_migrations ||
         (peer_migrations == own_migrations && responder_->has_alternate_path.load());
}

}  // namespace verbena::local
