#pragma once

#include <nlohmann/json.hpp>

#include "cli/fabrics.hpp"

namespace verbena::cli {

using Json = nlohmann::ordered_json;

// All that `verbena stat` shows of a fabric, as --json gives it.
Result<Json> survey(const RunningFabric& fabric);

}  // namespace verbena::cli
