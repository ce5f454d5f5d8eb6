#pragma once

#include <span>

#include "udp/socket.hpp"
#include "wire/icrc.hpp"

namespace verbena::fabric {

// A process's share of the fabric's UDP port. Packets are steered to its sockets by the slot in their destination QP
// number, and those for QP1 to the agent; but one may arrive anywhere. Thread-safe.
class UdpPort {
 public:
  class Client {
   public:
    // On the service thread. The packet's ICRC has been checked.
    virtual void on_forwarded(const wire::Envelope& envelope, std::span<const std::byte> packet) = 0;

   protected:
    ~Client() = default;
  };

  // One for each address of the fabric. They stay the same for the life of the process, also if the agent is killed.
  virtual std::span<udp::Socket> sockets() = 0;
  virtual void set_client(Client& client) = 0;  // Once, before the session starts.

  // Passes a checked packet to the process in `slot`, or to the agent for slot 0. It keeps order and never blocks, and
  // says false if it has no room.
  virtual bool forward(std::uint32_t slot, const wire::Envelope& envelope, std::span<const std::byte> packet) = 0;

 protected:
  ~UdpPort() = default;
};

}  // namespace verbena::fabric
