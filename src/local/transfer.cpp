#include "local/transfer.hpp"

#include "device/address_space.hpp"
#include "device/key_rules.hpp"
#include "os/backoff.hpp"
#include "os/checkers.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;

// An owner that is polling answers within kPollerTimeout; waking its service thread takes most of kOwnerTimeout. After
// that it is stopped or has no core, and the request waits like any other.
constexpr auto kPollerTimeout = 2us;
constexpr auto kOwnerTimeout = 200us;

}  // namespace

Transfer::Step Transfer::advance(Peer& peer, const shm::QueueRef& via, const Message& message,
                                 const device::Buffers& remote) {
  if (failure_) return Step::failed;
  for (const std::uint32_t start = issued_; issued_ < message.length;) {
    if (issued_ - start >= kMappedStep) return Step::unfinished;
    device::Buffer here = message.local.from(issued_), there = remote.from(issued_);
    there.length = std::min(there.length, here.length);
    std::byte* memory = peer.find_mapping(there, there.length);
    const bool needs_relay = memory == nullptr && (message.access.is_atomic() || !peer.cross_memory().is_allowed() ||
                                                   there.record->has_unmapped_pages());
    if (!needs_relay && issued_ != done_) return Step::unfinished;  // Bytes land in order.

    const std::uint32_t most = needs_relay         ? shm::Relay::kChunkBytes
                               : memory != nullptr ? kMappedStep
                                                   : kSystemCallStep;
    here.length = there.length = std::min(there.length, most);
    if (memory != nullptr) {
      message.access.perform(memory, here.data(), here.length);
      done_ = issued_ += here.length;
      continue;
    }
    const Step step =
        needs_relay ? ask_relay(peer, via, message, here, there) : copy_by_system_call(peer, message, here, there);
    if (needs_relay || step == Step::finished) {
      const std::uint8_t method = needs_relay ? shm::kByRelay : shm::kByCrossMemory;
      methods_used_.store(methods_used_.load(std::memory_order_relaxed) | method, std::memory_order_relaxed);
    }
    if (step != Step::finished) return step;
  }
  return done_ == message.length ? Step::finished : Step::unfinished;
}

Transfer::Step Transfer::copy_by_system_call(Peer& peer, const Message& message, const device::Buffer& here,
                                             const device::Buffer& there) {
  const bool ends_message = message.length - issued_ - here.length < 8;
  switch (
      peer.cross_memory().copy(message.access.returns_data(), there.address, here.data(), here.length, ends_message)) {
    case os::CrossMemory::Outcome::done: done_ = issued_ += here.length; return Step::finished;
    case os::CrossMemory::Outcome::forbidden: return Step::unfinished;
    case os::CrossMemory::Outcome::unmapped: break;
  }
  const bool reads = message.access.returns_data();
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
    own_server_.serve_if_asked();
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

void Transfer::clear_relay_and_failure() {
  if (relay_ != nullptr) release_relay();
  failure_.reset();
}

}  // namespace verbena::local
