// Moves one message between this process's buffers and a peer's, in order, each part by the best method that it allows:
// a mapping, an offer, a system call or the relay. It works in steps, so that no hazard guard is held for long, or
// while waiting for the owner.
#pragma once

#include "base/immovable.hpp"
#include "device/fault.hpp"
#include "local/offer_server.hpp"
#include "local/peer.hpp"
#include "local/relay_server.hpp"

namespace verbena::local {

// This process's own ends. A thread serves them while it waits for a peer, which may be waiting for this process.
struct OwnServers {
  OfferServer offers;
  RelayServer relays;
};

class Transfer : Immovable {
 public:
  enum class Step : std::uint8_t { finished, unfinished, waiting, failed };

  // The buffers are checked anew for each step.
  struct Message {
    shm::Access access;
    std::uint32_t length;
    const device::Buffers& local;
  };

  Transfer(OwnServers& servers, const device::SendContext& context) : servers_(servers), context_(context) {}
  ~Transfer() { reset(); }

  // Call it under a guard, with `remote` checked under the same guard.
  Step advance(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffers& remote);

  // While this is true, call await_owner() before each advance().
  bool waits_for_owner() const { return relay_ != nullptr || offers_ != nullptr; }
  // Call it without a guard. Waits briefly for the owner; `unfinished` means that advance() has to be called again.
  Step await_owner(const Peer& peer, const Message& message) {
    return offers_ != nullptr ? await_offer(message) : await_relay(peer, message);
  }
  bool has_offer() const { return offers_ != nullptr; }

  // After `failed`. `at_responder` is what a fault in the peer's memory counts as.
  Fault explain_failure(const device::ErrorClass& at_responder) const;

  bool has_begun() const { return issued_ != 0 || failure_; }

  void reset() {
    issued_ = done_ = 0;
    may_offer_ = true;
    needs_relay_ = false;
    if (waits_for_owner() || failure_) [[unlikely]]
      give_up();
  }

  void note_method(shm::CopyMethod method) const {
    std::atomic<std::uint8_t>& used = context_.record->methods_used;
    used.store(used.load(std::memory_order_relaxed) | method, std::memory_order_relaxed);
  }

 private:
  // The most that one guard covers, since a revoking owner waits that long. A system call needs more to pay off.
  static constexpr std::uint32_t kMappedStep = 256 << 10;
  static constexpr std::uint32_t kSystemCallStep = 1 << 20;
  static constexpr std::uint32_t kLeastSharedCopy = 64 << 10;

  struct Failure {
    device::Buffer buffer;
    bool is_remote;
    bool for_writing;
    std::optional<os::Unmapping> cause;
    std::optional<Error> resource_error;  // Set if this process has run out of a resource.
  };

  Step reach_private_memory(Peer& peer, const shm::QueueRef& via, const Message& message, device::Buffer here,
                            device::Buffer there);
  void offer_whole(const shm::QueueRef& via, const Message& message, const device::Buffer& there);
  Step share_copy(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffer& here,
                  device::Buffer there);
  Step await_offer(const Message& message);
  bool note_copy(PrivateMemory::Outcome outcome) const;
  Step copy_by_system_call(Peer& peer, const Message& message, const device::Buffer& here, const device::Buffer& there);
  Step ask_relay(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffer& here,
                 const device::Buffer& there);
  Step await_relay(const Peer& peer, const Message& message);
  bool collect_answers(const Message& message);
  void release_relay();
  void give_up();

  std::uint32_t issued_ = 0;  // Ahead of `done_` by the bytes that are left to the owner.
  std::uint32_t done_ = 0;
  bool may_offer_ = true;
  bool needs_relay_ = false;
  OfferClient* offers_ = nullptr;
  RelayClient* relay_ = nullptr;
  std::unique_ptr<Failure> failure_;
  os::Instant last_progress_;
  OwnServers& servers_;
  const device::SendContext& context_;
};

}  // namespace verbena::local
