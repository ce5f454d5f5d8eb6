#include "config/settings.hpp"

#include "config/options.hpp"
#include "os/process.hpp"

namespace verbena::config {

Result<Settings> Settings::from_environment() {
  Settings settings;
  for (const Option& option : kOptions) {
    const std::string_view text = option.store != nullptr ? os::environment(option.variable) : "";
    if (!text.empty()) VERBENA_TRY(option.store({option.variable, text}, settings));
  }
  settings.forces_roce |= settings.instruments.impairments.are_any() || !settings.instruments.capture.empty();
  if (settings.forces_roce && settings.addresses.empty()) settings.addresses = {IpAddress::ipv4_loopback().text()};
  if (settings.like && settings.like->is_infiniband && !settings.is_networked() &&
      os::environment(variable_of("--link-layer")).empty())
    settings.link_layer = LinkLayer::infiniband;
  if (settings.is_networked() && settings.link_layer == LinkLayer::infiniband) {
    return Error{EINVAL,
                 "--link-layer infiniband works only within one host, because RoCEv2 packets carry no LIDs: "
                 "leave it out, or leave out --address, --transport roce, --capture and faults of packets"};
  }
  return settings;
}

std::string Settings::fabric_key() const {
  if (!is_networked()) return fabric;
  // UDP sockets are handed from process to process, so the processes must also agree on how those are set up.
  std::string network;
  for (const int number : {int{udp_port}, int{forces_roce}, instruments.receive_buffer, int{instruments.offload}}) {
    network += std::to_string(number) + ',';
  }
  for (const std::string& address : addresses) network += address + ',';
  std::array<char, 12> digits{};
  const auto written = std::to_chars(digits.begin(), digits.end(), hash_of(network) >> 16, 16);
  return fabric + '@' + std::string{digits.begin(), written.ptr};
}

}  // namespace verbena::config
