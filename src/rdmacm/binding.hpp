// What the agent has reserved for an id: its port and, once it listens, its service id.
#pragma once

#include "cm/manager.hpp"
#include "os/host_network.hpp"
#include "rdmacm/cm_address.hpp"

namespace verbena::rdmacm {

class Binding {
 public:
  Binding(fabric::ManagementPort& agent, rdma_port_space space) : agent_(agent), space_(space) {}

  // Waits for the agent, so call it without the lock, and then hold() with it. Port 0 is replaced by a free one.
  Result<cm::Reservation> reserve_port(CmAddress& source) {
    if (!af_only) af_only = source.family == AF_INET || (source.family == AF_INET6 && os::is_ipv6_only_by_default());
    const bool takes_both_families = source.address.is_unspecified() && !*af_only;  // To the agent that is "::".
    VERBENA_TRY_LET(allotted, agent_.bind({.port_space = static_cast<std::uint16_t>(source.service_id(space_) >> 16),
                                           .address = takes_both_families ? IpAddress{} : source.address,
                                           .port = source.port,
                                           .ipv6_only = *af_only,
                                           .reuse_address = reuse_address}));
    source.port = allotted.port;
    return cm::Reservation{agent_, allotted.handle};
  }
  void hold(cm::Reservation port) { port_ = std::move(port); }

  // Has the requests for `source` delivered to `id`. Their header names the IP address, unless it is of AF_IB.
  Status listen(cm::LockedManager& locked, cm::Handle id, const CmAddress& source) {
    fabric::ManagementPort::Listener listener{.service_id = source.service_id(space_)};
    if (source.header_size() != 0) listener.binding = port_.handle();
    const auto filter = [source, is_af_only = af_only.value_or(false)](ib_cm::Bytes private_data) {
      if (source.header_size() == 0) return true;
      const auto header = wire::decode_rdma_cm_header(private_data);
      if (!header) return false;
      if (!source.address.is_unspecified()) return header->destination == source.address;
      return !is_af_only || header->destination.is_ipv4() == source.address.is_ipv4();
    };
    VERBENA_TRY_SET(service_, locked.listen(id, listener, filter));
    return {};
  }

  // Gives both back. False if there was no port.
  bool release() {
    service_ = {};
    return static_cast<bool>(std::exchange(port_, {}));
  }

  // RDMA_OPTION_ID_REUSEADDR and RDMA_OPTION_ID_AFONLY. They take effect in reserve_port().
  bool reuse_address = false;
  std::optional<bool> af_only;

 private:
  fabric::ManagementPort& agent_;
  const rdma_port_space space_;
  cm::Reservation port_;
  cm::Reservation service_;
};

}  // namespace verbena::rdmacm
