#include "fabric/rendezvous.hpp"

#include "os/cancellation.hpp"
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

Result<os::Fd> find_agent(const std::string& fabric, std::uint32_t except = kNoAgent) {
  for (std::uint32_t counter = 0, free_in_a_row = 0; free_in_a_row < kFreeNamesThatEndASearch; ++counter) {
    bool is_free = false;
    if (counter != except) {
      auto agent = os::connect_to(name_of("agent", counter, fabric), &is_free);
      if (agent || agent.error().code() != ESRCH) return agent;
    }
    free_in_a_row = is_free ? free_in_a_row + 1 : 0;
  }
  return Error{ESRCH, "fabric '{}' has no agent", std::string_view{fabric}};
}

Status check_no_other_agent(const std::string& fabric, std::uint32_t own) {
  const auto other = find_agent(fabric, own);
  if (other) return Error{EADDRINUSE, "fabric '{}' has an agent", std::string_view{fabric}};
  return other.error().code() == ESRCH ? Status{} : other.error();
}

bool is_taken(const Result<os::Fd>& claim) { return !claim && claim.error().code() == EADDRINUSE; }

}  // namespace

Result<Channel> connect_to_agent(const std::string& fabric) {
  const os::NoCancellation no_cancellation;
  VERBENA_TRY_LET(socket, find_agent(fabric));
  Channel channel{std::move(socket)};
  VERBENA_TRY_LET(hello, channel.ask<protocol::Hello>(protocol::Hello{}));
  if (hello.version == shm::layout_version()) return channel;
  return Error{EPROTO,
               "fabric '{}' is in use by a Verbena with protocol version {}, and this one has version {}: choose "
               "another with --fabric",
               std::string_view{fabric}, hello.version, shm::layout_version()};
}

Result<std::set<std::string>> keys_of_running_fabrics() {
  VERBENA_TRY_LET(names, os::names_after(prefix_of("agent")));
  std::set<std::string> keys;
  for (const std::string& name : names) {
    if (const std::size_t slash = name.find('/'); slash != name.npos) keys.insert(name.substr(slash + 1));
  }
  return keys;
}

Result<os::Fd> claim_agent_name(const std::string& fabric) {
  VERBENA_TRY(check_no_other_agent(fabric, kNoAgent));
  for (std::uint32_t counter = 0;; ++counter) {
    auto listening = os::listen_at(name_of("agent", counter, fabric));
    // Each listens before it looks, so of two that race at least one sees the other.
    if (listening) VERBENA_TRY(check_no_other_agent(fabric, counter));
    if (!is_taken(listening)) return listening;
  }
}

std::string starter_name(const std::string& key) { return name_of("starter", shm::layout_version(), key); }

Result<SlotClaim> claim_slot(const std::string& fabric) {
  constexpr std::uint32_t kUsableSlots = shm::kSlotCount - 2;
  // From a random place, so that the QP numbers of a process that has gone are not soon reused.
  const auto start = static_cast<std::uint32_t>(os::random_bits() % kUsableSlots);
  for (std::uint32_t step = 0; step < kUsableSlots; ++step) {
    const std::uint32_t slot = 1 + (start + step) % kUsableSlots;
    auto name = os::claim_name(name_of("slot", slot, fabric));
    if (name) return SlotClaim{slot, std::move(*name)};
    if (!is_taken(name)) return name.error();
  }
  return SlotClaim{1 + start};
}

Result<os::Fd> claim_udp_port(const IpEndpoint& endpoint) {
  auto name = os::claim_name(name_of("udp", endpoint.port, endpoint.address.text()));
  if (is_taken(name)) return Error{EBUSY, "another fabric has UDP port {} of {}", endpoint.port, endpoint.address};
  return name;
}

Result<SlotProbe> SlotProbe::create(const std::string& fabric) {
  VERBENA_TRY_LET(probe, os::open_name_probe());
  return SlotProbe{fabric, std::move(probe)};
}

bool SlotProbe::is_held(std::uint32_t slot) const { return os::is_claimed(probe_, name_of("slot", slot, fabric_)); }

}  // namespace verbena::fabric
