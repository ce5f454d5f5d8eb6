// `verbena stat`: prints the state of running fabrics, as tables or as JSON.
#pragma once

#include "cli/fabrics.hpp"

namespace verbena::cli {

struct StatOptions {
  Selection fabrics;
  bool as_json = false;
  bool watches = false;
};

// With --watch it returns only on an error.
Status run_stat(const StatOptions& options);

}  // namespace verbena::cli
