#pragma once

#include <chrono>
#include <span>

#include "base/error.hpp"

// Explanations, on stderr or where VERBENA_QUIET and VERBENA_LOG send them:
//
//   verbena: ibv_create_cq failed with EINVAL
//     cqe 0 is not between 1 and max_cqe, 4194303
//
// They keep errno and raise no SIGPIPE. Programs use some refusals as flow control and a stranger can cause drops, so
// after the first few breaches of a rule the rest are summed up: at each power of ten, and at exit.
namespace verbena {

enum class Topic : std::uint8_t {
  refusal,
  failure,
  drop,     // What an adapter would discard without a word.
  wait,     // What has taken kLongWait.
  probe,    // A "no" that libraries provoke in order to learn something. On stderr only if the program itself called.
  warning,  // Of VERBENA_CHECK or VERBENA_LIKE.
  finding,  // Of VERBENA_CHECK. Not silenced by VERBENA_QUIET.
};

inline constexpr std::chrono::seconds kLongWait{2};

inline constexpr int kFindingsStatus = 66;
// Set by `verbena run --check` to a file, which each finding makes a byte longer.
inline constexpr const char* kFindingsVariable = "_VERBENA_FINDINGS";

// `subject` says what was asked and how it ended, and `reason` why. `details` are further lines; a report that has some
// is a repeat only if they are the same.
void report(Topic topic, const Error& subject, const Error& reason, std::span<const std::string> details = {}) noexcept;

inline void report(const Error& subject, const Error& reason) noexcept { report(Topic::failure, subject, reason); }

void report_refusal(const char* call, const Error& error) noexcept;

}  // namespace verbena
