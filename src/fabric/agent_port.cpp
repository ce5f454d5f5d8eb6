#include "fabric/agent_port.hpp"

#include <algorithm>
#include <cstring>

#include "report/report.hpp"
#include "wire/cm_codec.hpp"

namespace verbena::fabric {
namespace {

constexpr std::uint16_t kFirstUnprivilegedPort = 1024;

thread_local bool is_repeating_messages = false;

}  // namespace

Status AgentPort::open(os::EventLoop& loop) {
  const auto on_expiry = [this] {
    is_repeating_messages = true;
    if (Client* client = client_) client->on_deadline();
    is_repeating_messages = false;
  };
  VERBENA_TRY_SET(timer_, os::Timer::create(loop, on_expiry));
  return {};
}

void AgentPort::send(const ManagementDatagram& datagram) {
  // Nothing is sent once every device is removed, which only the process can tell. It goes by the outages that it has
  // applied, so that the messages which the last removal causes still leave.
  if (device_of_qp1(presence_.applied_outages.load()) >= devices_) return;
  wire::MadHeader header;
  std::memcpy(&header, datagram.mad.data(), sizeof header);
  if (std::uint16_t kind = header.attribute_id.get(); message_to_lose_.compare_exchange_strong(kind, 0)) {
    return report("injected-loss", Error{0, "a CM message to {} is lost", datagram.destination},
                  Error{0, "--fault asked for this"});
  }
  // No warning if the host has lost the source address as well: the path was right when it was chosen.
  if (!is_networked_ && !addresses().is_within_fabric(datagram.destination) && addresses().owns(datagram.source)) {
    report("host-only", Error{0, "a CM message goes nowhere"}, beyond_a_host_only_fabric(datagram.destination));
  }
  if (is_networked_ && !is_repeating_messages && !addresses().owns(datagram.destination)) follow_request(datagram);
  link_.send(datagram);
}

void AgentPort::follow_request(const ManagementDatagram& sent) {
  const auto packet = wire::decode(sent.mad);
  if (!packet) return;
  if (const auto request = wire::service_request(packet->message)) {
    advice_.expect_answer(sent.destination, request->service_id);
  } else if (std::holds_alternative<wire::Rej>(packet->message)) {
    advice_.stop_expecting(sent.destination);
  }
}

void AgentPort::on_datagram(const ManagementDatagram& datagram) {
  if (is_networked_) advice_.stop_expecting(datagram.source);
  if (Client* client = client_) client->on_datagram(datagram);
}

bool AgentPort::may_be_answered(const IpAddress& loopback) const { return os::is_udp_port_bound(loopback, udp_port_); }

std::optional<Error> AgentPort::explain_failure(const IpAddress& host, std::uint64_t service_id, bool was_refused) {
  return was_refused ? neighbours_.explain_refusal(host, addresses().owns(host), service_id)
                     : neighbours_.explain_no_listener(host, service_id);
}

Error AgentPort::taken(const Error& refusal) {
  advice_.note_taken_port(refusal);
  return refusal.as_postponed();
}

void AgentPort::set_teardown_message(std::uint32_t index, const ManagementDatagram& datagram) {
  link_.outbox().set_teardown_message(index, datagram);
}

Result<ManagementPort::Lease> AgentPort::bind(const PortBinding& binding) {
  // The kernel lets anyone bind these, whatever addresses its devices have.
  const bool needs_no_device = binding.address.is_unspecified() || binding.address.is_loopback();
  if (!needs_no_device && !addresses().owns(binding.address)) {
    return Error{EADDRNOTAVAIL, "{} is not an address of this {}", binding.address,
                 is_networked_ ? "fabric, which has only those of --address" : "host"}
        .as_answer();
  }
  if (binding.port != 0 && binding.port < kFirstUnprivilegedPort && !os::may_bind_privileged_ports()) {
    return Error{EACCES, "port {} is below {}, which takes CAP_NET_BIND_SERVICE", binding.port, kFirstUnprivilegedPort};
  }
  const protocol::Bind request{.handle = ++last_handle_,
                               .network_namespace = presence_.network_namespace,
                               .address = binding.address,
                               .port_space = binding.port_space,
                               .port = binding.port,
                               .ipv6_only = binding.ipv6_only,
                               .reuse_address = binding.reuse_address};
  VERBENA_TRY_LET(reply, link_.request(request));
  if (reply.error == 0) {
    advice_.note_free_port();
    return Lease{request.handle, static_cast<std::uint16_t>(reply.value)};
  }
  if (binding.port == 0) return Error{reply.error, "no ephemeral port is free on {}", binding.address};
  return taken(Error{reply.error, "port {} of {} is taken by pid {}", binding.port, binding.address, reply.value});
}

Result<ManagementPort::Lease> AgentPort::listen(const Listener& listener) {
  if (listener.compare_offset + listener.compare.size() > protocol::Listen::kMaxPrivateData) {
    return Error{EINVAL, "a comparison of {} bytes at offset {} ends beyond the {} bytes of private data",
                 listener.compare.size(), listener.compare_offset, protocol::Listen::kMaxPrivateData};
  }
  protocol::Listen request{.handle = ++last_handle_,
                           .network_namespace = presence_.network_namespace,
                           .service_id = listener.service_id,
                           .binding = listener.binding.value_or(0),
                           .compare_offset = listener.compare_offset,
                           .compare_length = static_cast<std::uint32_t>(listener.compare.size())};
  std::ranges::copy(listener.compare, request.compare.begin());
  VERBENA_TRY_LET(reply, link_.request(request));
  if (reply.error == 0) return Lease{request.handle};
  if (reply.error == EINVAL) return Error{EINVAL, "the listener's binding {} is not held", request.binding};
  if (listener.binding) {
    const auto port = static_cast<std::uint16_t>(listener.service_id);
    return taken(Error{reply.error, "port {} is taken by pid {}", port, reply.value});
  }
  return Error{reply.error, "service id {x} is taken by pid {}", listener.service_id, reply.value};
}

void AgentPort::release(std::uint64_t handle) { std::ignore = link_.request(protocol::Release{handle}); }

}  // namespace verbena::fabric
