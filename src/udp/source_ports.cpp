#include "udp/source_ports.hpp"

#include <algorithm>
#include <bit>

namespace verbena::udp {
namespace {

// The sockets count against the program's limit on open files, so there are few, and fewer under a low limit.
constexpr std::size_t kMaxSockets = 16, kShareOfLimit = 16;

std::size_t ports_for_each_of(std::size_t addresses) {
  const std::size_t sockets = std::min<std::size_t>(kMaxSockets, os::descriptor_limit() / kShareOfLimit);
  return std::bit_floor(std::min(SourcePorts::kMaxPorts, sockets / addresses));
}

// Returns none if descriptors run out, because the process needs its last ones for other things.
std::vector<Socket> bind_source_ports(std::span<const Socket> shared, std::size_t ports) {
  std::vector<Socket> bound;
  for (const Socket& socket : shared) {
    IpEndpoint endpoint = socket.endpoint();
    for (std::size_t i = 0; i < ports; ++i) {
      endpoint.port = SourcePorts::kFirstPort + i;
      Result<Socket> opened = Socket::bind_for_sending(endpoint);
      if (opened) {
        bound.push_back(std::move(*opened));
      } else if (opened.error().code() == EMFILE || opened.error().code() == ENFILE) {
        return {};
      }
    }
  }
  return bound;
}

}  // namespace

SourcePorts::SourcePorts(std::span<const Socket> shared) {
  const std::size_t ports = ports_for_each_of(shared.size());
  sockets_ = bind_source_ports(shared, ports);
  for (const Socket& fallback : shared) {
    Choices& choices = choices_.emplace_back(Choices{fallback.endpoint().address});
    choices.sockets.fill(&fallback);
    for (const Socket& socket : sockets_) {
      if (socket.endpoint().address != choices.address) continue;
      for (std::size_t i = socket.endpoint().port - kFirstPort; i < kMaxPorts; i += ports) choices.sockets[i] = &socket;
    }
  }
}

}  // namespace verbena::udp
