// The ManagementPort of a process, whose datagrams and leases go through the agent.
#pragma once

#include <atomic>

#include "config/identity.hpp"
#include "fabric/agent_link.hpp"
#include "fabric/delayed_advice.hpp"

namespace verbena::fabric {

class AgentPort final : public ManagementPort {
 public:
  AgentPort(const shm::Presence& presence, const config::Settings& settings, AgentLink& link, os::EventLoop& loop,
            Neighbours& neighbours)
      : presence_(presence),
        devices_(settings.devices),
        ca_guid_(config::node_guid(settings)),
        is_networked_(settings.is_networked()),
        udp_port_(settings.udp_port),
        link_(link),
        neighbours_(neighbours),
        advice_(loop, neighbours, settings.udp_port),
        message_to_lose_(settings.lost_message ? static_cast<std::uint16_t>(*settings.lost_message) : 0) {}
  Status open(os::EventLoop& loop);

  shm::ProcessId process() const override { return presence_.id; }
  std::uint64_t ca_guid() const override { return ca_guid_; }
  const AddressTable& addresses() const override { return link_.addresses(); }
  bool is_networked() const override { return is_networked_; }
  shm::Outages outages() const override { return presence_.outages.load(); }

  void set_client(Client& client) override { client_ = &client; }
  void set_deadline(std::optional<os::Instant> deadline) override {
    deadline ? timer_->set(*deadline) : timer_->cancel();
  }

  void send(const ManagementDatagram& datagram) override;
  void set_teardown_message(std::uint32_t index, const ManagementDatagram& datagram) override;
  void clear_teardown_message(std::uint32_t index) override { link_.outbox().clear_teardown_message(index); }

  Result<Lease> bind(const PortBinding& binding) override;
  Result<Lease> listen(const Listener& listener) override;
  void release(std::uint64_t handle) override;

  bool may_be_answered(const IpAddress& loopback) const override;
  std::optional<Error> explain_failure(const IpAddress& host, std::uint64_t service_id, bool was_refused) override;

  Client* client() const { return client_; }  // Null until it is set.
  void on_datagram(const ManagementDatagram& datagram);
  void before_exit() { advice_.before_exit(); }

 private:
  void follow_request(const ManagementDatagram& sent);
  Error taken(const Error& refusal);

  const shm::Presence& presence_;
  const std::uint32_t devices_;
  const std::uint64_t ca_guid_;
  const bool is_networked_;
  const std::uint16_t udp_port_;
  AgentLink& link_;
  Neighbours& neighbours_;
  DelayedAdvice advice_;
  std::atomic<std::uint16_t> message_to_lose_;  // The attribute id of the message that --fault drops once, or 0.
  std::unique_ptr<os::Timer> timer_;
  std::atomic<Client*> client_ = nullptr;
  std::atomic<std::uint64_t> last_handle_ = 0;
};

}  // namespace verbena::fabric
