#include "fabric/rendezvous.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <fstream>
#include <optional>

#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"
#include "os/random.hpp"

namespace verbena::fabric {
namespace {

// Any user can take any name, so the agent takes the first free one of a series. Those before it may be let go later,
// and so a search ends only after this many free names in a row.
constexpr std::uint32_t kFreeNamesThatEndASearch = 16;

class Name {
 public:
  Name(const char* role, std::uint32_t number, const std::string& fabric) {
    const std::string text =
        "verbena/" + std::to_string(geteuid()) + '/' + role + std::to_string(number) + '/' + fabric;
    length_ = offsetof(sockaddr_un, sun_path) + 1 + text.copy(&address_.sun_path[1], sizeof address_.sun_path - 1);
  }

  bool bind(const os::Fd& socket) const { return ::bind(socket.get(), address(), length_) == 0; }
  bool connect(const os::Fd& socket) const { return ::connect(socket.get(), address(), length_) == 0; }

 private:
  const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&address_); }

  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t length_;
};

Name agent_name(std::uint32_t counter, const std::string& fabric) { return {"agent", counter, fabric}; }
Name starter_name(const std::string& key) { return {"starter", protocol::kVersion, key}; }
Name slot_name(std::uint32_t slot, const std::string& fabric) { return {"slot", slot, fabric}; }

// Non-blocking, so that a stranger who never accepts cannot hold up a connect.
Result<os::Fd> open_socket(int type) {
  return os::make_fd("socket", socket, AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

Result<os::Fd> find_agent(const std::string& fabric, std::optional<std::uint32_t> except = std::nullopt) {
  for (std::uint32_t counter = 0, free_in_a_row = 0; free_in_a_row < kFreeNamesThatEndASearch; ++counter) {
    VERBENA_TRY_LET(socket, open_socket(SOCK_SEQPACKET));
    const Name name = agent_name(counter, fabric);
    const bool connected = counter != except && name.connect(socket);
    if (connected && is_own_user(socket.get())) return std::move(socket);
    const bool taken = connected || (!name.bind(socket) && errno == EADDRINUSE);
    free_in_a_row = taken ? 0 : free_in_a_row + 1;
  }
  return Error{ESRCH, "fabric '{}' has no agent", std::string_view{fabric}};
}

Status check_no_other_agent(const std::string& fabric, std::optional<std::uint32_t> own) {
  const auto other = find_agent(fabric, own);
  if (other) return Error{EADDRINUSE, "fabric '{}' has an agent", std::string_view{fabric}};
  return other.error().code() == ESRCH ? Status{} : other.error();
}

}  // namespace

bool is_own_user(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

Result<Channel> connect_to_agent(const std::string& fabric) {
  const os::NoCancellation no_cancellation;
  VERBENA_TRY_LET(socket, find_agent(fabric));
  if (fcntl(socket.get(), F_SETFL, 0) != 0) return Error::from_errno("fcntl");
  Channel channel{std::move(socket)};
  VERBENA_TRY_LET(hello, channel.ask<protocol::Hello>(protocol::Hello{}));
  if (hello.version == protocol::kVersion) return channel;
  return Error{EPROTO,
               "fabric '{}' is in use by a Verbena with protocol version {}, and this one has version {}: choose "
               "another with --fabric",
               std::string_view{fabric}, hello.version, protocol::kVersion};
}

Result<std::set<std::string>> keys_of_running_fabrics() {
  std::ifstream sockets{"/proc/thread-self/net/unix"};
  if (!sockets) return Error{ENOENT, "/proc/net/unix cannot be read, so fabrics cannot be found"};
  const std::string start = " @verbena/" + std::to_string(geteuid()) + "/agent";
  std::set<std::string> keys;
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t name = line.find(start);
    const std::size_t slash = name == std::string::npos ? name : line.find('/', name + start.size());
    if (slash != std::string::npos) keys.insert(line.substr(slash + 1));
  }
  return keys;
}

Result<os::Fd> claim_agent_name(const std::string& fabric) {
  VERBENA_TRY(check_no_other_agent(fabric, std::nullopt));
  VERBENA_TRY_LET(socket, open_socket(SOCK_SEQPACKET));
  std::uint32_t counter = 0;
  for (; !agent_name(counter, fabric).bind(socket); ++counter) {
    if (errno != EADDRINUSE) return Error::from_errno("bind");
  }
  if (listen(socket.get(), SOMAXCONN) != 0) return Error::from_errno("listen");
  // Each listens before it looks, so of two that race at least one sees the other.
  VERBENA_TRY(check_no_other_agent(fabric, counter));
  return std::move(socket);
}

Result<os::Fd> claim_starter_name(const std::string& key) {
  VERBENA_TRY_LET(socket, open_socket(SOCK_SEQPACKET));
  if (!starter_name(key).bind(socket)) return Error::from_errno("bind");
  if (listen(socket.get(), SOMAXCONN) != 0) return Error::from_errno("listen");
  return std::move(socket);
}

Result<os::Fd> connect_to_starter(const std::string& key) {
  VERBENA_TRY_LET(socket, open_socket(SOCK_SEQPACKET));
  if (starter_name(key).connect(socket) && is_own_user(socket.get())) return std::move(socket);
  return Error{ESRCH, "no starter has these settings"};
}

Result<SlotClaim> claim_slot(const std::string& fabric) {
  constexpr std::uint32_t kUsableSlots = shm::kSlotCount - 2;
  VERBENA_TRY_LET(socket, open_socket(SOCK_DGRAM));
  shutdown(socket.get(), SHUT_RD);
  // From a random place, so that the QP numbers of a process that has gone do not soon mean another.
  const auto start = static_cast<std::uint32_t>(os::random_bits() % kUsableSlots);
  for (std::uint32_t step = 0; step < kUsableSlots; ++step) {
    const std::uint32_t slot = 1 + (start + step) % kUsableSlots;
    if (slot_name(slot, fabric).bind(socket)) return SlotClaim{slot, std::move(socket)};
    if (errno != EADDRINUSE) return Error::from_errno("bind");
  }
  return SlotClaim{1 + start};
}

Result<os::Fd> claim_udp_port(const IpEndpoint& endpoint) {
  VERBENA_TRY_LET(socket, open_socket(SOCK_DGRAM));
  shutdown(socket.get(), SHUT_RD);
  if (Name{"udp", endpoint.port, endpoint.address.text()}.bind(socket)) return std::move(socket);
  if (errno != EADDRINUSE) return Error::from_errno("bind");
  return Error{EBUSY, "another fabric has UDP port {} of {}", endpoint.port, endpoint.address};
}

Result<SlotProbe> SlotProbe::create(const std::string& fabric) {
  VERBENA_TRY_LET(socket, open_socket(SOCK_DGRAM));
  return SlotProbe{fabric, std::move(socket)};
}

bool SlotProbe::is_held(std::uint32_t slot) const { return slot_name(slot, fabric_).connect(socket_); }

}  // namespace verbena::fabric
