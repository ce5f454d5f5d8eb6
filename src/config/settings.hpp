#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "config/adapter_listing.hpp"
#include "config/faults.hpp"
#include "config/instruments.hpp"
#include "wire/roce_packet.hpp"

namespace verbena::config {

enum class MapPolicy : std::uint8_t { never, always };
enum class LinkLayer : std::uint8_t { ethernet, infiniband };

// What the options of `verbena run` and their VERBENA_* variables choose.
struct Settings {
  std::string fabric = "default";                 // VERBENA_FABRIC
  MapPolicy map = MapPolicy::never;               // VERBENA_MAP
  LinkLayer link_layer = LinkLayer::ethernet;     // VERBENA_LINK_LAYER
  std::vector<std::string> addresses;             // VERBENA_ADDRESS: IP addresses and names of interfaces.
  bool forces_roce = false;                       // VERBENA_TRANSPORT. There is then at least one address.
  std::uint16_t udp_port = wire::kRocePort;       // VERBENA_UDP_PORT
  std::optional<AdapterListing> like;             // VERBENA_LIKE
  Limits limits;                                  // Those of `like`, overridden by VERBENA_LIMITS.
  std::uint32_t devices = 1;                      // VERBENA_DEVICES
  std::optional<FailedRequest> failed_request;    // VERBENA_FAULT
  std::optional<wire::CmAttribute> lost_message;  // VERBENA_FAULT
  Instruments instruments;                        // VERBENA_FAULT, VERBENA_CAPTURE

  static Result<Settings> from_environment();

  bool is_networked() const { return !addresses.empty(); }
  // What the processes of one fabric must agree on, short enough for a socket's name. When host-only, just `fabric`.
  std::string fabric_key() const;
};

inline constexpr const char* kFabricVariable = "VERBENA_FABRIC";
inline constexpr const char* kMapVariable = "VERBENA_MAP";
inline constexpr const char* kLinkLayerVariable = "VERBENA_LINK_LAYER";
inline constexpr const char* kAddressVariable = "VERBENA_ADDRESS";
inline constexpr const char* kTransportVariable = "VERBENA_TRANSPORT";
inline constexpr const char* kUdpPortVariable = "VERBENA_UDP_PORT";
inline constexpr const char* kLikeVariable = "VERBENA_LIKE";
inline constexpr const char* kLimitsVariable = "VERBENA_LIMITS";
inline constexpr const char* kDevicesVariable = "VERBENA_DEVICES";
inline constexpr const char* kFaultVariable = "VERBENA_FAULT";
inline constexpr const char* kCaptureVariable = "VERBENA_CAPTURE";
inline constexpr std::size_t kMaxFabricNameLength = 64;  // It must fit in a socket's name.

// The value of a variable. One that is not set counts as empty.
std::string_view value_of(const char* variable);

// Whether VERBENA_LIKE still names a file or a built-in adapter. The command replaces that with the listing itself.
bool has_unread_adapter();

// `source` is the option or variable that gave the text, for the error.
Result<std::string> parse_fabric_name(const char* source, std::string_view text);
Result<MapPolicy> parse_map_policy(const char* source, std::string_view text);
Result<LinkLayer> parse_link_layer(const char* source, std::string_view text);
Result<std::vector<std::string>> parse_addresses(const char* source, std::string_view text);  // Split at commas.
Result<bool> parse_transport(const char* source, std::string_view text);                      // Whether it is roce.
Result<std::uint16_t> parse_udp_port(const char* source, std::string_view text);
Result<std::uint32_t> parse_device_count(const char* source, std::string_view text);

}  // namespace verbena::config
