#include "fabric/settings.hpp"

#include <algorithm>
#include <cstdlib>

namespace verbena::fabric {
namespace {

// An empty variable counts as one that is not set.
std::string_view value_of(const char* variable) {
  const char* value = secure_getenv(variable);
  return value == nullptr ? "" : value;
}

}  // namespace

Result<std::string> parse_fabric_name(const char* source, std::string_view text) {
  const bool has_control = std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; });
  if (!text.empty() && text.size() <= kMaxFabricNameLength && !has_control) return std::string{text};
  return Error{EINVAL, "{} is '{}', but must be 1 to {} bytes with no control character", source, text,
               kMaxFabricNameLength};
}

Result<MapPolicy> parse_map_policy(const char* source, std::string_view text) {
  if (text == "auto") return MapPolicy::automatic;
  if (text == "always") return MapPolicy::always;
  if (text == "never") return MapPolicy::never;
  return Error{EINVAL, "{} is '{}', but must be auto, always or never", source, text};
}

Result<LinkLayer> parse_link_layer(const char* source, std::string_view text) {
  if (text == "ethernet") return LinkLayer::ethernet;
  if (text == "infiniband") return LinkLayer::infiniband;
  return Error{EINVAL, "{} is '{}', but must be ethernet or infiniband", source, text};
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
  return settings;
}

}  // namespace verbena::fabric
