// Moves one message between this process's buffers and a peer's, in order, each part by the best method that it allows:
// a mapping, an offer to a polling owner, a system call, or else the relay for certain. It works in steps, so that no
// hazard guard is held for long, or while waiting for the owner.
#pragma once

#include "base/immovable.hpp"
#include "device/fault.hpp"
#include "local/peer.hpp"
#include "local/relay_watch.hpp"

namespace verbena::local {

class Transfer : Immovable {
 public:
  enum class Step : std::uint8_t { finished, unfinished, waiting, failed };

  // The buffers are checked anew for each step.
  struct Message {
    shm::Access access;
    std::uint32_t length;
    const device::Buffers& local;
  };

  Transfer(RelayWatch& own_relays, const device::SendContext& context, shm::ProcessId self)
      : own_relays_(own_relays), context_(context), self_(self) {}
  ~Transfer() { reset(); }

  // Call it under a guard, with `remote` checked under the same guard.
  Step advance(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffers& remote);

  // While this is true, call await_relay() before each advance().
  bool is_relaying() const { return relay_ != nullptr; }
  // Call it without a guard. Waits briefly for the owner; `unfinished` means that advance() has to be called again.
  Step await_relay(const Message& message);
  bool is_sharing_copy() const { return is_relaying() && choice_ && choice_->form == Form::shared_copy; }

  // After `failed`. `at_responder` is what a fault in the peer's memory counts as.
  [[gnu::noinline]] Fault explain_failure(const device::ErrorClass& at_responder) const;

  bool has_begun() const { return issued_ != 0 || failure_; }

  void reset() {
    issued_ = done_ = 0;
    fallback_ = Fallback::none;
    choice_.reset();
    if (relay_ != nullptr || failure_) [[unlikely]]
      clear_relay_and_failure();
  }

  void note_method(shm::CopyMethod method) const {
    std::atomic<std::uint8_t>& used = context_.record->methods_used;
    used.store(used.load(std::memory_order_relaxed) | method, std::memory_order_relaxed);
  }

 private:
  using Form = shm::RelayChunk::Form;

  // The most that one guard covers, since a revoking owner waits that long. The slower methods need more to pay off.
  static constexpr std::uint32_t kMappedStep = 256 << 10;
  static constexpr std::uint32_t kPrivateStep = 1 << 20;
  static constexpr std::uint32_t kLeastSharedCopy = 64 << 10;
  // The memory file copies each byte twice on one core. From this size, a second core is worth waking.
  static constexpr std::uint32_t kLeastForWaking = 512 << 10;

  // What the rest of the message has to use, since something quicker has failed.
  enum class Fallback : std::uint8_t { none, system_call, relay };

  // The next part of the message, at both ends.
  struct Part {
    Peer& peer;
    const shm::QueueRef& via;
    const Message& message;
    device::Buffer here;
    device::Buffer there;
  };

  struct Failure {
    device::Buffer buffer;
    bool is_remote;
    bool for_writing;
    std::optional<os::Unmapping> cause;
    std::optional<Error> resource_error;  // Set if this process has run out of a resource.
  };

  // In these, `finished` means that advance() may go on.
  Step reach_private_memory(const Part& part);
  Step offer(const Part& part);
  [[gnu::noinline]] Step insist(const Part& part);
  Step relay_part(const Part& part, Form form);
  [[gnu::noinline]] Step share_copy(const Part& part);
  Step copy_by_system_call(const Part& part);

  void begin_relaying(RelayClient& relay);
  void collect_chunks(const Message& message);
  [[gnu::noinline]] void note_refusal(const Message& message);
  void end_offer(const Message& message, bool was_taken);
  bool note_copy(PrivateMemory::Outcome outcome) const;
  void release_relay();
  [[gnu::noinline]] void clear_relay_and_failure();

  std::uint32_t issued_ = 0;  // Ahead of `done_` by the bytes that are in the relay.
  std::uint32_t done_ = 0;
  Fallback fallback_ = Fallback::none;
  std::optional<FormChooser::Choice> choice_;
  RelayClient* relay_ = nullptr;
  std::uint64_t collected_ = 0;  // The number of the first chunk whose bytes `done_` does not count.
  std::unique_ptr<Failure> failure_;
  os::RoughInstant last_progress_;
  os::RoughInstant trial_start_;
  RelayWatch& own_relays_;
  const device::SendContext& context_;
  shm::ProcessId self_;
};

}  // namespace verbena::local
