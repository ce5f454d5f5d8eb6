#include "fabric/named_rendezvous.hpp"

#include <cstdio>

#include "os/process.hpp"
#include "os/random.hpp"

namespace verbena::fabric {
namespace {

// Any user can take any name, so the agent takes the first free one of a series. Those before it may be let go later,
// and so a search ends only after this many free names in a row.
constexpr std::uint32_t kFreeNamesThatEndASearch = 16;
constexpr std::uint32_t kNoAgent = UINT32_MAX;  // Valgrind reports the compiler's comparison with an empty optional.

std::string prefix_of(const char* role) { return "verbena/" + std::to_string(os::user_id()) + '/' + role; }

std::string name_of(const char* role, std::uint32_t number, const std::string& key) {
  return prefix_of(role) + std::to_string(number) + '/' + key;
}

bool is_taken(const Result<os::Fd>& claim) { return !claim && claim.error().code() == EADDRINUSE; }

class NamedRendezvous final : public Rendezvous {
 public:
  NamedRendezvous(std::string key, os::Fd probe) : key_(std::move(key)), probe_(std::move(probe)) {}

  // If another user has taken every name, the slot comes without one, and only the agent knows whether it is free.
  Result<SlotClaim> claim_slot() const override {
    const std::uint64_t start = os::random_bits();
    for (std::uint32_t steps = 0; steps < kUsableSlots; ++steps) {
      const shm::ProcessId process = candidate(start, steps);
      auto name = os::claim_name(name_of("slot", process.slot(), key_));
      if (name) return SlotClaim{process, std::move(*name)};
      if (!is_taken(name)) return name.error();
    }
    return SlotClaim{candidate(start, 0)};
  }

  bool is_held(std::uint32_t slot) const override { return os::is_claimed(probe_, name_of("slot", slot, key_)); }

  bool is_gone(const shm::AccessorRecord& process) const override {
    return os::NotifierClient::is_gone({.name = process.notifier.load()});
  }

  Result<os::Fd> claim_agent() override {
    VERBENA_TRY(check_no_agent_but(kNoAgent));
    for (std::uint32_t counter = 0;; ++counter) {
      auto listening = os::listen_at(name_of("agent", counter, key_));
      // Each listens before it looks, so of two that race at least one sees the other.
      if (listening) VERBENA_TRY(check_no_agent_but(counter));
      if (!is_taken(listening)) return listening;
    }
  }

  std::optional<Challenge> challenge_for(const Channel& stranger) const override {
    return os::is_own_user(stranger.fd()) ? std::optional{Challenge{}} : std::nullopt;
  }

 private:
  Result<os::Fd> find_agent() const override { return find_agent_but(kNoAgent); }

  Result<os::Fd> find_agent_but(std::uint32_t own) const {
    for (std::uint32_t counter = 0, free_in_a_row = 0; free_in_a_row < kFreeNamesThatEndASearch; ++counter) {
      bool is_free = false;
      if (counter != own) {
        auto agent = os::connect_to(name_of("agent", counter, key_), &is_free);
        if (agent || agent.error().code() != ESRCH) return agent;
      }
      free_in_a_row = is_free ? free_in_a_row + 1 : 0;
    }
    return Error{ESRCH, "fabric '{}' has no agent", std::string_view{key_}};
  }

  Status check_no_agent_but(std::uint32_t own) const {
    const auto other = find_agent_but(own);
    if (other) return Error{EADDRINUSE, "fabric '{}' has an agent", std::string_view{key_}};
    return other.error().code() == ESRCH ? Status{} : other.error();
  }

  Error version_mismatch(std::uint32_t agents_version) const override {
    return Error{EPROTO,
                 "fabric '{}' is in use by a Verbena with protocol version {}, and this one has version {}: choose "
                 "another with --fabric",
                 std::string_view{key_}, agents_version, shm::layout_version()};
  }

  const std::string key_;
  const os::Fd probe_;
};

}  // namespace

Result<std::unique_ptr<Rendezvous>> open_named_rendezvous(const std::string& key) {
  VERBENA_TRY_LET(probe, os::open_name_probe());
  return std::make_unique<NamedRendezvous>(key, std::move(probe));
}

Result<std::set<std::string>> keys_of_running_fabrics() {
  VERBENA_TRY_LET(names, os::names_after(prefix_of("agent")));
  std::set<std::string> keys;
  for (const std::string& name : names) {
    if (const std::size_t slash = name.find('/'); slash != name.npos) keys.insert(name.substr(slash + 1));
  }
  return keys;
}

std::vector<HeldSlot> held_slots() {
  std::vector<HeldSlot> slots;
  const auto names = os::names_after("verbena/");
  if (!names) return slots;
  for (const std::string& name : *names) {
    HeldSlot held;
    int key_start = 0;
    if (std::sscanf(name.c_str(), "%u/slot%u/%n", &held.user, &held.slot, &key_start) != 2 || key_start == 0) continue;
    held.key = name.substr(static_cast<std::size_t>(key_start));
    slots.push_back(std::move(held));
  }
  return slots;
}

std::string starter_name(const std::string& key) { return name_of("starter", shm::layout_version(), key); }

Result<os::Fd> claim_udp_port(const IpEndpoint& endpoint) {
  auto name = os::claim_name(name_of("udp", endpoint.port, endpoint.address.text()));
  if (is_taken(name)) return Error{EBUSY, "another fabric has UDP port {} of {}", endpoint.port, endpoint.address};
  return name;
}

}  // namespace verbena::fabric
