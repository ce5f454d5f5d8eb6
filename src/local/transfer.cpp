#include "local/transfer.hpp"

#include "device/address_space.hpp"
#include "device/key_rules.hpp"
#include "os/checkers.hpp"

namespace verbena::local {
namespace {

// An owner may be busy with the message before. Waiting longer than a system call would take to copy these bytes is
// of no use.
os::Duration patience_for(std::uint32_t bytes) { return std::chrono::nanoseconds{bytes / 16}; }

}  // namespace

Transfer::Step Transfer::advance(Peer& peer, const shm::QueueRef& via, const Message& message,
                                 const device::Buffers& remote) {
  if (failure_) return Step::failed;
  for (const std::uint32_t start = issued_; issued_ < message.length;) {
    if (issued_ - start >= (is_relaying() ? kPrivateStep : kMappedStep)) return Step::unfinished;
    device::Buffer here = message.local.from(issued_), there = remote.from(issued_);
    there.length = std::min({there.length, here.length, kPrivateStep});
    if (std::byte* memory = peer.find_mapping(there, there.length)) {
      if (issued_ != done_) return Step::unfinished;  // Bytes land in order.
      const std::uint32_t length = std::min(there.length, kMappedStep);
      message.access.perform(memory, here.data(), length);
      done_ = issued_ += length;
      continue;
    }
    here.length = there.length;
    if (const Step step = reach_private_memory({peer, via, message, here, there}); step != Step::finished) return step;
  }
  return done_ == message.length ? Step::finished : Step::unfinished;
}

Transfer::Step Transfer::reach_private_memory(const Part& part) {
  if (fallback_ == Fallback::none && part.there.record->needs_no_page_check()) {
    const bool may_wake = part.there.length >= kLeastForWaking && !part.peer.private_memory().allows_cross_memory();
    if (!is_relaying() && part.peer.relay().acquire_to_offer(may_wake)) {
      begin_relaying(part.peer.relay());
      if (relay_->needs_service_thread()) part.peer.view().wake_service_thread();
    }
    if (is_relaying()) return offer(part);
  }
  if (is_relaying() && relay_->is_offering()) return Step::unfinished;
  if (fallback_ != Fallback::relay && !part.message.access.is_atomic()) {
    if (const Step step = copy_by_system_call(part); fallback_ != Fallback::relay) return step;
  }
  fallback_ = Fallback::relay;
  return insist(part);
}

Transfer::Step Transfer::offer(const Part& part) {
  const std::uint32_t length = part.message.length;
  if (length <= shm::RelayChunk::kInlineBytes && part.there.length == length) return relay_part(part, Form::in_chunk);
  if (relay_->needs_service_thread()) return relay_part(part, Form::staged_past_cache);
  if (!choice_) {
    choice_ =
        relay_->may_stage_offers() ? relay_->form_chooser().choose(length) : FormChooser::Choice{Form::shared_copy};
    if (choice_->is_trial) trial_start_ = os::RoughClock::now();
  }
  if (choice_->form != Form::shared_copy) return relay_part(part, choice_->form);
  if (part.there.length >= kLeastSharedCopy && part.here.record->needs_no_page_check()) return share_copy(part);
  // Too little to share, so this process copies it all.
  const Step step = copy_by_system_call(part);
  end_offer(part.message, true);
  return step;
}

Transfer::Step Transfer::insist(const Part& part) {
  if (!is_relaying()) {
    const Result<bool> acquired = part.peer.relay().acquire_to_insist();
    if (!acquired) {
      failure_ = std::make_unique<Failure>(Failure{.resource_error = acquired.error()});
      return Step::failed;
    }
    if (!*acquired) return Step::waiting;
    begin_relaying(part.peer.relay());
    note_method(shm::kByRelay);
    // So that the two copies overlap.
    if (part.message.length > shm::Relay::kStagedBytes) part.peer.view().wake_service_thread();
  }
  return relay_part(part, part.there.length >= shm::Relay::kStagedBytes ? Form::staged_past_cache : Form::staged);
}

// A message that is small and in one piece travels in its chunk, whatever the form.
Transfer::Step Transfer::relay_part(const Part& part, Form form) {
  const shm::Access& access = part.message.access;
  if (relay_->published() - collected_ == shm::Relay::kStagedChunks) return Step::unfinished;
  device::Buffer there = part.there;
  there.length = std::min(there.length, shm::Relay::kStagedBytes);
  if (there.length == part.message.length && there.length <= shm::RelayChunk::kInlineBytes) form = Form::in_chunk;
  shm::RelayChunk& chunk = relay_->prepare(part.via, access.kind, form, there);
  if (access.is_atomic()) chunk.operands = {access.compare_add, access.swap};
  if (!access.returns_data()) {
    std::byte* to = form != Form::in_chunk ? relay_->relay().staging_of(relay_->published())
                    : access.is_atomic()   ? chunk.operands.word.data()
                                           : chunk.bytes.data();
    form == Form::staged_past_cache ? copy_bytes_past_cache(to, part.here.data(), there.length)
                                    : copy_bytes(to, part.here.data(), there.length);
  }
  const bool is_first = relay_->published() == collected_;
  relay_->publish(/*is_counted=*/there.length != part.message.length);
  issued_ += there.length;
  if (is_first || issued_ == part.message.length) last_progress_ = os::RoughClock::now();
  return Step::finished;
}

// Copies from the front until it meets the owner, if that has joined in at all.
Transfer::Step Transfer::share_copy(const Part& part) {
  const bool reads = part.message.access.returns_data();
  device::Buffer there = part.there;
  if (const std::uint32_t after = part.message.length - issued_ - there.length; !reads && after < 8)
    there.length -= 8 - after;  // The last 8 bytes land last.
  const shm::QueueRef own_queue{shm::QueueId::of_qp(shm::index_of_number(context_.number)),
                                context_.record->status.load().epoch};
  shm::UnclaimedBytes& unclaimed = relay_->relay().unclaimed;
  unclaimed.reset(there.length);
  shm::RelayChunk& chunk = relay_->prepare(part.via, part.message.access.kind, Form::shared_copy, there);
  chunk.requester = {self_, own_queue, part.here.address, part.here.key};
  relay_->publish(/*is_counted=*/false);
  issued_ += there.length;

  for (shm::UnclaimedBytes::Range piece; (piece = unclaimed.take(shm::UnclaimedBytes::Side::front)).size() != 0;) {
    const device::Buffer remote{there.address + piece.begin, piece.size(), there.key, there.record};
    if (!note_copy(part.peer.private_memory().copy(reads, remote, part.here.data() + piece.begin, false))) {
      unclaimed.reset(0);
      fallback_ = Fallback::system_call;  // The rest is copied again without the owner, which finds the cause.
      break;
    }
    done_ += piece.size();
  }
  last_progress_ = os::RoughClock::now();
  if (done_ != issued_) return Step::unfinished;
  end_offer(part.message, false);
  return Step::finished;
}

Transfer::Step Transfer::copy_by_system_call(const Part& part) {
  const auto& [peer, via, message, here, there] = part;
  const bool ends_message = message.length - issued_ - here.length < 8;
  const bool reads = message.access.returns_data();
  const PrivateMemory::Outcome outcome = peer.private_memory().copy(reads, there, here.data(), ends_message);
  if (note_copy(outcome)) {
    done_ = issued_ += here.length;
    return Step::finished;
  }
  if (outcome == PrivateMemory::Outcome::needs_owner) {
    fallback_ = Fallback::relay;
    return Step::unfinished;
  }
  failure_ = std::make_unique<Failure>(os::fault_in(here.address, here.length, reads) ? Failure{there, true, !reads}
                                                                                      : Failure{here, false, reads});
  return Step::failed;
}

void Transfer::begin_relaying(RelayClient& relay) {
  relay_ = &relay;
  collected_ = relay.published();
}

Transfer::Step Transfer::await_relay(const Message& message) {
  using Wait = RelayClient::Wait;
  for (;;) {
    const Wait wait = relay_->await(last_progress_, patience_for(issued_ - done_), own_relays_);
    if (wait == Wait::timed_out) return Step::waiting;
    collect_chunks(message);
    if (wait == Wait::ended || collected_ == relay_->published()) break;
    last_progress_ = os::RoughClock::now();
    if (issued_ != message.length) return Step::unfinished;
  }
  const bool is_all_performed = collected_ == relay_->published();
  issued_ = done_;
  if (relay_->is_offering()) {
    if (is_all_performed) note_method(shm::kByOffer);
    end_offer(message, is_all_performed);
  } else {
    if (!is_all_performed) note_refusal(message);
    release_relay();
  }
  return done_ == message.length ? Step::finished : Step::unfinished;
}

void Transfer::collect_chunks(const Message& message) {
  shm::Relay& relay = relay_->relay();
  if (is_sharing_copy() && relay_->is_offering()) {
    if (collected_ != relay_->performed() && fallback_ == Fallback::none) done_ = issued_;
    collected_ = relay_->performed();
  }
  for (; collected_ != relay_->performed(); ++collected_) {
    // A chunk's own line is not read back unless it has to be, since the owner's core has it now.
    const bool is_whole = done_ == 0 && collected_ + 1 == relay_->published() && issued_ == message.length;
    const std::uint32_t length = is_whole ? message.length : relay.chunk(collected_).length;
    if (message.access.returns_data()) {
      const bool is_in_chunk = is_whole && length <= shm::RelayChunk::kInlineBytes;
      const std::byte* bytes = is_in_chunk ? relay.answer.data() : relay.staging_of(collected_);
      mark_defined(bytes, length);  // A memory checker cannot see the owner's write.
      message.local.scatter(done_, bytes, length);
    }
    done_ += length;
  }
}

// A revoked key or queue fails the next step's checks, which explain it.
void Transfer::note_refusal(const Message& message) {
  using Kind = shm::Relay::Refusal::Kind;
  const shm::Relay::Refusal refusal = relay_->refusal();
  if (refusal.kind != Kind::unmapped && refusal.kind != Kind::lost) return;
  const shm::RelayChunk& chunk = relay_->relay().chunk(collected_);
  failure_ = std::make_unique<Failure>(
      Failure{{chunk.address, chunk.length, chunk.key}, true, message.access.changes_memory()});
  if (refusal.kind == Kind::lost) failure_->cause = refusal.cause;
}

void Transfer::end_offer(const Message& message, bool was_taken) {
  if (!was_taken) fallback_ = std::max(fallback_, Fallback::system_call);
  if (choice_ && choice_->is_trial && done_ == message.length && was_taken)
    relay_->form_chooser().note_time(choice_->form, message.length, os::RoughClock::now() - trial_start_);
  relay_->note_outcome(was_taken);
  release_relay();
}

bool Transfer::note_copy(PrivateMemory::Outcome outcome) const {
  if (!is_copied(outcome)) return false;
  note_method(outcome == PrivateMemory::Outcome::by_memory_file ? shm::kByMemoryFile : shm::kByCrossMemory);
  return true;
}

Fault Transfer::explain_failure(const device::ErrorClass& at_responder) const {
  if (failure_->resource_error) return {faults::kOutOfResources, *failure_->resource_error};
  if (failure_->cause) return device::explain_loss(at_responder, {failure_->buffer, *failure_->cause});
  return device::unreachable_memory(failure_->is_remote ? at_responder : faults::kLocalProtection, failure_->buffer,
                                    failure_->for_writing);
}

void Transfer::release_relay() { std::exchange(relay_, nullptr)->release(); }

void Transfer::clear_relay_and_failure() {
  if (relay_ != nullptr) release_relay();
  failure_.reset();
}

}  // namespace verbena::local
