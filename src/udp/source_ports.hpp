// The sockets that a process's packets leave by. Switches choose among equal paths by the UDP source port, and a socket
// has only one, so each address gets a few sockets. They receive nothing.
#pragma once

#include <span>
#include <vector>

#include "udp/socket.hpp"

namespace verbena::udp {

class SourcePorts {
 public:
  static constexpr std::size_t kMaxPorts = 8;
  // The top of RoCEv2's range, where Linux gives out no ephemeral ports. All processes use the same ones, because those
  // of an XRC domain answer for one QP.
  static constexpr std::uint16_t kFirstPort = 0x1'0000 - kMaxPorts;

  // `shared` has the fabric's own port on each address, and must outlive this. It is used in place of a port that is
  // taken.
  explicit SourcePorts(std::span<const Socket> shared);

  // The socket for a flow that an adapter would send from `port`, always the same. Null if the address is not the
  // fabric's.
  const Socket* choose(const IpAddress& address, std::uint16_t port) const {
    for (const Choices& choices : choices_) {
      if (choices.address == address) return choices.sockets[port % kMaxPorts];
    }
    return nullptr;
  }

 private:
  struct Choices {
    IpAddress address;
    std::array<const Socket*, kMaxPorts> sockets;
  };

  std::vector<Socket> sockets_;
  std::vector<Choices> choices_;
};

}  // namespace verbena::udp
