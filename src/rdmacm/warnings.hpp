// Warnings about what works here and will fail on Linux. Only `--check` gives them.
#pragma once

#include "config/options.hpp"
#include "os/descriptor_keeper.hpp"
#include "report/report.hpp"

namespace verbena::rdmacm {

// False for the socket switch's own use of the RDMA CM, which the program cannot change.
inline bool is_checking() { return config::is_checking() && !works_for_switch(); }

inline void warn_under_check(const char* use, const char* subject, const Error& reason) {
  if (is_checking()) report(MessageName{"not-portable"}.with(use), Error{0, subject}, reason);
}

}  // namespace verbena::rdmacm
