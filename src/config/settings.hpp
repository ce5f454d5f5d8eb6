// The settings of the device and its fabric, as the table in options.hpp parses them from the environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/adapter_listing.hpp"
#include "config/wire_options.hpp"
#include "wire/cm_messages.hpp"
#include "wire/roce_packet.hpp"

namespace verbena::config {

inline constexpr std::size_t kMaxFabricNameLength = 64;  // It must fit in a socket's name.

enum class MapPolicy : std::uint8_t { never, always };
enum class LinkLayer : std::uint8_t { ethernet, infiniband };

struct FailedRequest {
  std::uint64_t number = 0;  // Which of the process's send requests fails, counted from 1.
  std::uint32_t status = 0;  // An ibv_wc_status.
};

struct Settings {
  std::string fabric = "default";
  std::string shared_directory;  // That of --share. It takes the place of `fabric`.
  MapPolicy map = MapPolicy::never;
  LinkLayer link_layer = LinkLayer::ethernet;
  std::vector<std::string> addresses;  // IP addresses and names of interfaces.
  bool forces_roce = false;            // --transport roce, or what implies it. There is then at least one address.
  std::uint16_t udp_port = wire::kRocePort;
  std::optional<AdapterListing> like;
  Limits limits;  // Those of `like`, overridden by --limits.
  std::uint32_t devices = 1;
  std::optional<FailedRequest> failed_request;    // --fault fail=
  std::optional<wire::CmAttribute> lost_message;  // --fault lose-cm=: the first such message that the process sends.
  WireOptions wire_options;

  static Result<Settings> from_environment();

  bool is_networked() const { return !addresses.empty(); }
  bool is_shared() const { return !shared_directory.empty(); }
  // What names a fabric that is not shared: its name, and for a networked one a hash of the network's settings.
  std::string fabric_key() const;
};

}  // namespace verbena::config
