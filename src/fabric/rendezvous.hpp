// Where the processes of a fabric find their agent and hold their slots. What a process holds there ends with it.
#pragma once

#include <memory>

#include "config/settings.hpp"
#include "fabric/channel.hpp"
#include "shm/tables.hpp"

namespace verbena::fabric {

struct SlotClaim {
  shm::ProcessId process;
  os::Fd holder;  // The slot is held for as long as this is open.
};

// Thread-safe, except for the agent's part.
class Rendezvous {
 public:
  // The agent sends one to a stranger, who is admitted only if it can meet it. Zero asks nothing.
  using Challenge = std::uint64_t;

  static Result<std::unique_ptr<Rendezvous>> open(const config::Settings& settings);
  // Like open, but first makes the directory of --share if that is missing.
  static Result<std::unique_ptr<Rendezvous>> create(const config::Settings& settings);
  virtual ~Rendezvous() = default;

  // Checks the agent's protocol version, and is admitted. ESRCH if none runs, EPIPE if it was just leaving.
  Result<Channel> connect_to_agent() const;

  virtual Result<SlotClaim> claim_slot() const = 0;
  virtual bool is_held(std::uint32_t slot) const = 0;
  // Stronger than Presence::is_alive, which turns false while other threads of the process may still be running.
  virtual bool is_gone(const shm::AccessorRecord& process) const = 0;

  // The agent's part. Its listening socket: EADDRINUSE if the fabric has one, and two that race may both be refused.
  virtual Result<os::Fd> claim_agent() = 0;
  virtual std::optional<Challenge> challenge_for(const Channel& stranger) const = 0;  // Empty to turn it away.
  virtual bool withdraw(Challenge /*challenge*/) const { return false; }              // Returns whether it was met.

 protected:
  static constexpr std::uint32_t kUsableSlots = shm::kSlotCount - 2;
  // Counting `steps` slots round from a random `start`, so that the QP numbers of a process are not soon reused.
  static shm::ProcessId candidate(std::uint64_t start, std::uint32_t steps);

 private:
  virtual Result<os::Fd> find_agent() const = 0;
  virtual Status meet(Challenge /*challenge*/) const { return {}; }
  virtual Error version_mismatch(std::uint32_t agents_version) const = 0;
};

}  // namespace verbena::fabric
