#pragma once

#include "base/error.hpp"

namespace verbena {

// Both write one line to stderr, keep errno, and raise no SIGPIPE. A rule that is broken again and again is reported
// only the first few times, because some programs use a refusal as flow control.

// "verbena: ibv_create_cq failed with EINVAL: cqe 0 is not between 1 and 4194303"
void report_refusal(const char* call, const Error& error) noexcept;

// "verbena: <subject>: <reason>", for what is not the refusal of a call.
void report(const Error& subject, const Error& reason) noexcept;

}  // namespace verbena
