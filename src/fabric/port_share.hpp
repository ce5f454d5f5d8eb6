#pragma once

#include <memory>
#include <vector>

#include "fabric/agent_link.hpp"
#include "fabric/udp_port.hpp"

namespace verbena::fabric {

// The sockets that the agent has given this process, and the way through the agent for packets that are another's.
class PortShare final : public UdpPort {
 public:
  static Result<std::unique_ptr<PortShare>> take(const config::Settings& settings, AgentLink& link);

  std::span<udp::Socket> sockets() override { return sockets_; }
  void set_client(Client& client) override { client_ = &client; }
  bool forward(std::uint32_t slot, const wire::Envelope& envelope, std::span<const std::byte> packet) override {
    return link_.send(protocol::Forwarded::of(slot, envelope), packet);
  }

  Client* client() const { return client_; }  // Null until it is set.
  void after_fork_in_child();

 private:
  explicit PortShare(AgentLink& link) : link_(link) {}

  AgentLink& link_;
  std::vector<udp::Socket> sockets_;
  Client* client_ = nullptr;
};

}  // namespace verbena::fabric
