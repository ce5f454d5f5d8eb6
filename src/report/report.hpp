// Explanations, on standard error or where --quiet and --log send them:
//
//   verbena: ibv_create_cq failed with EINVAL [ibv_create_cq:EINVAL]
//     cqe 0 is not between 1 and max_cqe, 4194303
//
// Reporting keeps errno and raises no SIGPIPE. Programs use some refusals as flow control, and any remote host can
// cause drops, so only the first few reports of one kind are written. The rest are counted: at each power of ten, and
// at exit.
#pragma once

#include <chrono>
#include <span>

#include "base/error.hpp"
#include "report/message_name.hpp"

namespace verbena {

inline constexpr std::chrono::seconds kLongWait{2};

// config/options.hpp takes these two from here, because reporting lies below it.
inline constexpr const char* kLogVariable = "VERBENA_LOG";
inline constexpr const char* kQuietVariable = "VERBENA_QUIET";

inline constexpr int kFindingsStatus = 66;  // The exit status of a program that has succeeded but has findings.
// Set by `verbena run --check` to a file, which each finding makes a byte longer.
inline constexpr const char* kFindingsVariable = "_VERBENA_FINDINGS";

// `subject` says what was asked and how it ended, and `reason` why. `details` are further lines. A report is a repeat
// of another only if these are the same, and also `origin`, which can tell apart what the lines do not.
void report(MessageName name, const Error& subject, const Error& reason, std::span<const std::string> details = {},
            std::uint64_t origin = 0) noexcept;

// `call` is a literal with no space in it, since it is part of the name.
void report_refusal(const char* call, const Error& error) noexcept;

}  // namespace verbena
