// Moves one message between this process's buffers and a peer's, in order, each part by the best method that it allows:
// a mapping, a cross-memory call or the relay. It works in steps, so that no hazard guard is held for long, or while
// waiting for the relay.
#pragma once

#include "base/immovable.hpp"
#include "device/fault.hpp"
#include "local/peer.hpp"
#include "local/relay_server.hpp"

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

  Transfer(RelayServer& own_server, std::atomic<std::uint8_t>& methods_used)
      : own_server_(own_server), methods_used_(methods_used) {}
  ~Transfer() { reset(); }

  // Call it under a guard, with `remote` checked under the same guard.
  Step advance(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffers& remote);

  // While this is true, call await_relay() before each advance().
  bool is_relaying() const { return relay_ != nullptr; }
  // Call it without a guard. Waits briefly for the owner; `unfinished` means that advance() has to be called again.
  Step await_relay(const Peer& peer, const Message& message);

  // After `failed`. `at_responder` is what a fault in the peer's memory counts as.
  Fault explain_failure(const device::ErrorClass& at_responder) const;

  bool has_begun() const { return issued_ != 0 || failure_; }

  void reset() {
    issued_ = done_ = 0;
    if (relay_ != nullptr || failure_) [[unlikely]]
      clear_relay_and_failure();
  }

 private:
  // The most that one guard covers, since a revoking owner waits that long. A system call needs more to pay off.
  static constexpr std::uint32_t kMappedStep = 256 << 10;
  static constexpr std::uint32_t kSystemCallStep = 1 << 20;

  struct Failure {
    device::Buffer buffer;
    bool is_remote;
    bool for_writing;
    std::optional<os::Unmapping> cause;
    std::optional<Error> resource_error;  // Set if this process has run out of a resource.
  };

  Step copy_by_system_call(Peer& peer, const Message& message, const device::Buffer& here, const device::Buffer& there);
  Step ask_relay(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffer& here,
                 const device::Buffer& there);
  bool collect_answers(const Message& message);
  void release_relay();
  void clear_relay_and_failure();

  std::uint32_t issued_ = 0;  // Ahead of `done_` by the bytes that are in the relay.
  std::uint32_t done_ = 0;
  RelayClient* relay_ = nullptr;
  std::unique_ptr<Failure> failure_;
  os::Instant last_progress_;
  RelayServer& own_server_;
  std::atomic<std::uint8_t>& methods_used_;
};

}  // namespace verbena::local
