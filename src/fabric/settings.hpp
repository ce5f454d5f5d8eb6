#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace verbena::fabric {

enum class MapPolicy : std::uint8_t { automatic, always, never };
enum class LinkLayer : std::uint8_t { ethernet, infiniband };

// What the options of `verbena run` and their VERBENA_* variables choose.
struct Settings {
  std::string fabric = "default";              // VERBENA_FABRIC
  MapPolicy map = MapPolicy::automatic;        // VERBENA_MAP
  LinkLayer link_layer = LinkLayer::ethernet;  // VERBENA_LINK_LAYER

  static Result<Settings> from_environment();
};

inline constexpr const char* kFabricVariable = "VERBENA_FABRIC";
inline constexpr const char* kMapVariable = "VERBENA_MAP";
inline constexpr const char* kLinkLayerVariable = "VERBENA_LINK_LAYER";
inline constexpr std::size_t kMaxFabricNameLength = 64;  // It must fit in a socket's name.

// `source` is the option or variable that gave the text, for the error.
Result<std::string> parse_fabric_name(const char* source, std::string_view text);
Result<MapPolicy> parse_map_policy(const char* source, std::string_view text);
Result<LinkLayer> parse_link_layer(const char* source, std::string_view text);

}  // namespace verbena::fabric
