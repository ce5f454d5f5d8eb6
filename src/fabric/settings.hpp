#pragma once

#include <cstdint>
#include <string>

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

}  // namespace verbena::fabric
