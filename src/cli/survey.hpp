// Gathers all that `verbena stat` shows of a fabric, in the form that --json prints.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/fabrics.hpp"

namespace verbena::cli {

using Json = nlohmann::ordered_json;

Result<Json> survey(const RunningFabric& fabric);

}  // namespace verbena::cli
