#pragma once

#include "device/fault.hpp"
#include "local/peer.hpp"
#include "local/relay_server.hpp"

namespace verbena::local {

// Moves one message between this process's buffers and a peer's, from first byte to last, each stretch by the best way
// that it allows. It goes in steps, so that no visit is long and the owner's part in the third way is not waited for
// inside one.
class Transfer {
 public:
  enum class Step : std::uint8_t { finished, unfinished, waiting, failed };

  // What moves. The buffers are checked anew for each step.
  struct Message {
    shm::Access access;
    std::uint32_t length;
    const device::Buffers& local;
  };

  Transfer(RelayServer& own_server, std::atomic<std::uint8_t>& methods_used)
      : own_server_(own_server), methods_used_(methods_used) {}
  ~Transfer() { reset(); }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  // During a visit in which `remote` has been checked.
  Step advance(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffers& remote);

  // While this holds, call await_owner() before each advance().
  bool is_relaying() const { return relay_ != nullptr; }
  // Outside a visit. Waits a little for the owner; `unfinished` means that advance() has more to do or to say.
  Step await_owner(const Peer& peer, const Message& message);

  // After `failed`. `at_responder` is what a fault in the peer's memory counts as.
  device::Fault explain_failure(const device::ErrorClass& at_responder) const;

  bool has_begun() const { return issued_ != 0 || failure_; }

  void reset() {
    issued_ = done_ = 0;
    if (relay_ != nullptr || failure_) [[unlikely]]
      clear_relay_and_failure();
  }

 private:
  // What a visit copies at most: an owner who is revoking waits that long. A system call has more to make up for.
  static constexpr std::uint32_t kMappedStep = 256 << 10;
  static constexpr std::uint32_t kSystemCallStep = 1 << 20;

  struct Failure {
    device::Buffer buffer;
    bool is_remote;
    bool for_writing;
    std::optional<os::Unmapping> cause;
    std::optional<Error> lack;  // If it is this process that lacks something.
  };

  Step copy_across(Peer& peer, const Message& message, const device::Buffer& here, const device::Buffer& there);
  Step ask_owner(Peer& peer, const shm::QueueRef& via, const Message& message, const device::Buffer& here,
                 const device::Buffer& there);
  bool collect_answers(const Message& message);
  void release_relay();
  void clear_relay_and_failure();

  std::uint32_t issued_ = 0;  // Ahead of `done_` by what the owner has been asked for.
  std::uint32_t done_ = 0;
  RelayClient* relay_ = nullptr;
  std::unique_ptr<Failure> failure_;
  os::Instant last_progress_;
  RelayServer& own_server_;
  std::atomic<std::uint8_t>& methods_used_;
};

}  // namespace verbena::local
