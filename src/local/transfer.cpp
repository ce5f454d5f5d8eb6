#include "local/transfer.hpp"

#include "device/address_space.hpp"
#include "device/key_rules.hpp"
#include "os/backoff.hpp"
#include "os/checkers.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;

// An owner that is polling answers the relay within this time. Otherwise its service thread is woken.
constexpr auto kPollerTimeout = 2us;

}  // namespace

Transfer::Step Transfer::advance(Peer& peer, const shm::QueueRef& via, const Message& message,
                                 const device::Buffers& remote) {
  if (failure_) return Step::failed;
  for (const std::uint32_t start = issued_; issued_ < message.length;) {
    if (issued_ - start >= kMappedStep) return Step::unfinished;
    device::Buffer here = message.local.from(issued_), there = remote.from(issued_);
    there.length = std::min(there.length, here.length);
    std::byte* memory = peer.find_mapping(there, there.length);
    if (memory != nullptr) {
      if (issued_ != done_) return Step::unfinished;  // Bytes land in order.
      const std::uint32_t length = std::min(there.length, kMappedStep);
      message.access.perform(memory, here.data(), length);
      done_ = issued_ += length;
    } else if (const Step step = reach_private_memory(peer, via, message, here, there); step != Step::finished) {
      return step;
    }
  }
  return done_ == message.length ? Step::finished : Step::unfinished;
}

// `finished` means that advance() may go on.
Transfer::Step Transfer::reach_private_memory(Peer& peer, const shm::QueueRef& via, const Message& message,
                                              device::Buffer here, device::Buffer there) {
  here.length = there.length = std::min(there.length, kSystemCallStep);
  const bool is_small = message.length <= shm::Offer::kMostBytes && there.length == message.length;
  const bool is_large = there.length >= kLeastSharedCopy && here.record->needs_no_page_check();
  if ((is_small || is_large) && may_offer_ && there.record->needs_no_page_check() && peer.offers().acquire()) {
    offers_ = &peer.offers();
    if (is_large) return share_copy(peer, via, message, here, there);
    offer_whole(via, message, there);
    return Step::unfinished;
  }
  if (!needs_relay_ && !message.access.is_atomic()) {
    if (const Step step = copy_by_system_call(peer, message, here, there); !needs_relay_) return step;
  }
  may_offer_ = false;
  here.length = there.length = std::min(there.length, shm::Relay::kChunkBytes);
  note_method(shm::kByRelay);
  return ask_relay(peer, via, message, here, there);
}

void Transfer::offer_whole(const shm::QueueRef& via, const Message& message, const device::Buffer& there) {
  shm::Offer& offer = offers_->prepare(via, message.access.kind, there);
  if (message.access.is_atomic()) offer.operands = {message.access.compare_add, message.access.swap};
  if (!message.access.returns_data())
    message.local.gather(message.access.is_atomic() ? offer.operands.word.data() : offer.bytes.data());
  offers_->publish();
  issued_ = message.length;
  last_progress_ = os::Clock::now();
}

// Copies from the front until it meets the owner, if that has joined in at all.
Transfer::Step Transfer::share_copy(Peer& peer, const shm::QueueRef& via, const Message& message,
                                    const device::Buffer& here, device::Buffer there) {
  const bool reads = message.access.returns_data();
  const std::uint32_t after = message.length - issued_ - there.length;
  if (!reads && after < 8) there.length -= 8 - after;  // The last 8 bytes land last.
  const shm::QueueRef own_queue{shm::QueueId::of_qp(shm::index_of_number(context_.number)),
                                context_.record->status.load().epoch};
  offers_->unclaimed().reset(there.length);
  offers_->prepare(via, message.access.kind, there).copy = {servers_.offers.process_id(), own_queue, here.address,
                                                            here.key};
  offers_->publish();
  issued_ += there.length;

  using shm::UnclaimedBytes;
  for (UnclaimedBytes::Range piece; (piece = offers_->unclaimed().take(UnclaimedBytes::Side::front)).size() != 0;) {
    const device::Buffer part{there.address + piece.begin, piece.size(), there.key, there.record};
    if (!note_copy(peer.private_memory().copy(reads, part, here.data() + piece.begin, false))) {
      offers_->unclaimed().reset(0);
      may_offer_ = false;  // The rest is copied again without the owner, which finds the cause.
      break;
    }
    done_ += piece.size();
  }
  last_progress_ = os::Clock::now();
  if (done_ != issued_) return Step::unfinished;
  offers_->note_outcome(false);
  std::exchange(offers_, nullptr)->release();
  return Step::finished;
}

Transfer::Step Transfer::await_offer(const Message& message) {
  const std::optional<std::uint64_t> performed = offers_->settle(last_progress_, servers_.offers);
  if (!performed) return Step::waiting;
  may_offer_ = may_offer_ && *performed == offers_->offered();
  if (may_offer_) {
    if (message.access.returns_data() && message.length <= shm::Offer::kMostBytes) {
      mark_defined(offers_->answer(), message.length);  // A memory checker cannot see the owner's write.
      message.local.scatter(0, offers_->answer(), message.length);
    }
    done_ = issued_;
    note_method(shm::kByOffer);
  }
  issued_ = done_;
  offers_->note_outcome(may_offer_);
  std::exchange(offers_, nullptr)->release();
  return done_ == message.length ? Step::finished : Step::unfinished;
}

bool Transfer::note_copy(PrivateMemory::Outcome outcome) const {
  if (!is_copied(outcome)) return false;
  note_method(outcome == PrivateMemory::Outcome::by_memory_file ? shm::kByMemoryFile : shm::kByCrossMemory);
  return true;
}

Transfer::Step Transfer::copy_by_system_call(Peer& peer, const Message& message, const device::Buffer& here,
                                             const device::Buffer& there) {
  const bool ends_message = message.length - issued_ - here.length < 8;
  const bool reads = message.access.returns_data();
  const PrivateMemory::Outcome outcome = peer.private_memory().copy(reads, there, here.data(), ends_message);
  if (note_copy(outcome)) {
    done_ = issued_ += here.length;
    return Step::finished;
  }
  needs_relay_ = outcome == PrivateMemory::Outcome::needs_owner;
  if (needs_relay_) return Step::unfinished;
  failure_ = std::make_unique<Failure>(os::fault_in(here.address, here.length, reads) ? Failure{there, true, !reads}
                                                                                      : Failure{here, false, reads});
  return Step::failed;
}

Transfer::Step Transfer::ask_relay(Peer& peer, const shm::QueueRef& via, const Message& message,
                                   const device::Buffer& here, const device::Buffer& there) {
  if (relay_ == nullptr) {
    const Result<bool> acquired = peer.relay().acquire();
    if (!acquired) {
      failure_ = std::make_unique<Failure>(Failure{.resource_error = acquired.error()});
      return Step::failed;
    }
    if (!*acquired) return Step::waiting;
    relay_ = &peer.relay();
    last_progress_ = os::Clock::now();
    if (message.length > shm::Relay::kChunkBytes) peer.view().wake_service_thread();  // So that the two copies overlap.
  }
  if (!relay_->has_room()) return Step::unfinished;
  relay_->ask(via, message.access, there, here.data());
  issued_ += here.length;
  return Step::finished;
}

Transfer::Step Transfer::await_relay(const Peer& peer, const Message& message) {
  for (bool has_woken = false; !collect_answers(message);) {
    if (!peer.presence().is_alive())
      return collect_answers(message) && done_ == message.length ? Step::finished : Step::unfinished;
    const os::Duration idle = os::Clock::now() - last_progress_;
    if (idle > kPollerTimeout && !std::exchange(has_woken, true)) peer.view().wake_service_thread();
    if (idle > kOwnerTimeout) return Step::waiting;
    servers_.relays.serve_if_asked();
    has_woken ? os::yield_cpu() : os::relax_cpu();
  }
  last_progress_ = os::Clock::now();
  return done_ == message.length ? Step::finished : Step::unfinished;
}

// Whether there is anything new for advance().
bool Transfer::collect_answers(const Message& message) {
  if (relay_->is_empty()) return relay_->has_room();  // It was full of a cancelled transfer's chunks.
  const std::uint32_t before = done_;
  while (const shm::RelayChunk* chunk = relay_->answered()) {
    if (chunk->answer != shm::RelayChunk::Answer::done) {
      // A revoked key or queue fails the next step's checks, which explain it.
      if (chunk->answer != shm::RelayChunk::Answer::revoked) {
        failure_ = std::make_unique<Failure>(
            Failure{{chunk->address, chunk->length, chunk->key}, true, message.access.changes_memory()});
        if (chunk->answer == shm::RelayChunk::Answer::lost) failure_->cause = chunk->cause;
      }
      issued_ = done_;
      release_relay();
      return true;
    }
    if (message.access.returns_data()) {
      mark_defined(relay_->answer_data(), chunk->length);  // A memory checker cannot see the owner's write.
      message.local.scatter(done_, relay_->answer_data(), chunk->length);
    }
    done_ += chunk->length;
    relay_->collect();
  }
  if (relay_->is_empty()) release_relay();
  return done_ != before;
}

Fault Transfer::explain_failure(const device::ErrorClass& at_responder) const {
  if (failure_->resource_error) return {faults::kOutOfResources, *failure_->resource_error};
  if (failure_->cause) return device::explain_loss(at_responder, {failure_->buffer, *failure_->cause});
  return device::unreachable_memory(failure_->is_remote ? at_responder : faults::kLocalProtection, failure_->buffer,
                                    failure_->for_writing);
}

void Transfer::release_relay() { std::exchange(relay_, nullptr)->release(); }

void Transfer::give_up() {
  if (offers_ != nullptr) std::exchange(offers_, nullptr)->release();
  if (relay_ != nullptr) release_relay();
  failure_.reset();
}

}  // namespace verbena::local
