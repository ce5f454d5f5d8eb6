#include "fabric/agent_port.hpp"

#include <algorithm>
#include <cstring>

#include "report/report.hpp"

namespace verbena::fabric {
namespace {

constexpr std::uint16_t kFirstUnprivilegedPort = 1024;

}  // namespace

Status AgentPort::open(os::EventLoop& loop) {
  const auto on_expiry = [this] {
    if (Client* client = client_) client->on_deadline();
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
  link_.send(datagram);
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
  if (reply.error == 0) return Lease{request.handle, static_cast<std::uint16_t>(reply.value)};
  if (binding.port == 0) return Error{reply.error, "no ephemeral port is free on {}", binding.address};
  return Error{reply.error, "port {} of {} is taken by pid {}", binding.port, binding.address, reply.value};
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
  return Error{reply.error, "service id {x} is taken by pid {}", listener.service_id, reply.value};
}

void AgentPort::release(std::uint64_t handle) { std::ignore = link_.request(protocol::Release{handle}); }

}  // namespace verbena::fabric
