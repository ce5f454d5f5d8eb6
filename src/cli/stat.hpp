#pragma once

#include "cli/fabrics.hpp"

namespace verbena::cli {

struct StatOptions {
  Selection fabrics;
  bool as_json = false;
  bool watches = false;
};

// `verbena stat`. While it watches it returns only on an error.
Status run_stat(const StatOptions& options);

}  // namespace verbena::cli
