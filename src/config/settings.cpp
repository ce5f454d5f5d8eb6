#include "config/settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "config/adapters.hpp"
#include "config/identity.hpp"
#include "config/option_text.hpp"

namespace verbena::config {
namespace {

// In one spelling, because the text is part of the fabric's key.
Result<std::string> parse_address(const char* source, std::string_view text) {
  if (text.empty()) return Error{EINVAL, "{} has an empty item, but each must be an IP address or interface", source};
  const auto address = IpAddress::parse(std::string{text});
  if (!address) return std::string{text};
  if (address->is_unspecified() || address->is_multicast() || *address == IpAddress::ipv4(255, 255, 255, 255)) {
    return Error{EINVAL, "{} names {}, but needs an address at which peers reach this host alone", source, text};
  }
  return address->text();
}

}  // namespace

std::string_view value_of(const char* variable) {
  const char* value = secure_getenv(variable);
  return value == nullptr ? "" : value;
}

bool has_unread_adapter() {
  const std::string_view like = value_of(kLikeVariable);
  return !like.empty() && !like.starts_with(kFirstField);
}

Result<std::string> parse_fabric_name(const char* source, std::string_view text) {
  const bool has_control = std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; });
  if (!text.empty() && text.size() <= kMaxFabricNameLength && !has_control) return std::string{text};
  return Error{EINVAL, "{} is '{}', but must be 1 to {} bytes with no control character", source, text,
               kMaxFabricNameLength};
}

Result<MapPolicy> parse_map_policy(const char* source, std::string_view text) {
  if (text == "always") return MapPolicy::always;
  if (text == "auto" || text == "never") return MapPolicy::never;
  return Error{EINVAL, "{} is '{}', but must be auto, always or never", source, text};
}

Result<LinkLayer> parse_link_layer(const char* source, std::string_view text) {
  if (text == "ethernet") return LinkLayer::ethernet;
  if (text == "infiniband") return LinkLayer::infiniband;
  return Error{EINVAL, "{} is '{}', but must be ethernet or infiniband", source, text};
}

Result<std::vector<std::string>> parse_addresses(const char* source, std::string_view text) {
  std::vector<std::string> addresses;
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    VERBENA_TRY_LET(address, parse_address(source, text.substr(start, end - start)));
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  return addresses;
}

Result<bool> parse_transport(const char* source, std::string_view text) {
  if (text == "auto" || text == "roce") return text == "roce";
  return Error{EINVAL, "{} is '{}', but must be auto or roce", source, text};
}

Result<std::uint16_t> parse_udp_port(const char* source, std::string_view text) {
  std::uint16_t port = 0;
  if (parse_number(text, port) && port != 0) return port;
  return Error{EINVAL, "{} is '{}', but must be a number from 1 to 65535", source, text};
}

Result<std::uint32_t> parse_device_count(const char* source, std::string_view text) {
  std::uint32_t count = 0;
  if (parse_number(text, count) && count >= 1 && count <= kMaxDevices) return count;
  return Error{EINVAL, "{} is '{}', but must be a number from 1 to {}", source, text, kMaxDevices};
}

Result<Settings> Settings::from_environment() {
  const auto read = [](const char* variable, auto parse, auto& setting) -> Status {
    if (value_of(variable).empty()) return {};
    VERBENA_TRY_LET(parsed, parse(variable, value_of(variable)));
    setting = parsed;
    return {};
  };
  Settings settings;
  VERBENA_TRY(read(kFabricVariable, parse_fabric_name, settings.fabric));
  VERBENA_TRY(read(kMapVariable, parse_map_policy, settings.map));
  VERBENA_TRY(read(kLinkLayerVariable, parse_link_layer, settings.link_layer));
  VERBENA_TRY(read(kAddressVariable, parse_addresses, settings.addresses));
  VERBENA_TRY(read(kTransportVariable, parse_transport, settings.forces_roce));
  VERBENA_TRY(read(kUdpPortVariable, parse_udp_port, settings.udp_port));
  VERBENA_TRY(read(
      kLikeVariable, [](const char*, std::string_view name) { return find_adapter(name); }, settings.like));
  if (settings.like) settings.limits = settings.like->limits;
  if (const std::string_view limits = value_of(kLimitsVariable); !limits.empty())
    VERBENA_TRY(override_limits(kLimitsVariable, limits, settings.limits));
  VERBENA_TRY(read(kDevicesVariable, parse_device_count, settings.devices));
  VERBENA_TRY_LET(instruments, Instruments::from_environment());
  Faults faults;
  VERBENA_TRY(read(kFaultVariable, parse_faults, faults));
  settings.failed_request = faults.request;
  settings.lost_message = faults.lost_message;
  settings.instruments = instruments;
  settings.instruments.impairments = faults.packets;
  settings.instruments.capture = value_of(kCaptureVariable);
  settings.forces_roce |= faults.packets.are_any() || !settings.instruments.capture.empty();
  if (settings.forces_roce && settings.addresses.empty()) settings.addresses = {IpAddress::ipv4_loopback().text()};
  if (settings.like && settings.like->is_infiniband && !settings.is_networked() && value_of(kLinkLayerVariable).empty())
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
  // Sockets pass from process to process, so the instruments that set them up must agree too.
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
