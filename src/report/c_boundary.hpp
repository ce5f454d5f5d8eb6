// Turns a Status or Result into each of rdma-core's return conventions. Each function runs `body`, reports a refusal,
// and lets no exception out. A thread cannot be cancelled inside one, so a call that must be a cancellation point does
// its waiting outside.
#pragma once

#include <exception>
#include <new>

#include "base/result.hpp"
#include "os/cancellation.hpp"
#include "os/checkers.hpp"
#include "report/report.hpp"

namespace verbena {

template <class Body>
auto without_exceptions(Body&& body) -> decltype(body()) {
  const os::NoCancellation no_cancellation;
  const TsanIgnoreScope tsan_ignores;
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return Error{ENOMEM, "the process is out of memory"};
  } catch (const std::exception& exception) {
    return Error{EIO, "internal error: {}", std::string_view{exception.what()}};
  }
}

// Reports a refusal, sets errno and returns its value.
inline int refuse(const char* call, const Error& error) {
  report_refusal(call, error);
  return errno = error.code();
}

// 0, or the errno value.
template <class Body>
int zero_or_errno(const char* call, Body&& body) {
  const auto outcome = without_exceptions(body);
  return outcome ? 0 : refuse(call, outcome.error());
}

// 0, or -1 with errno set.
template <class Body>
int zero_or_minus_one(const char* call, Body&& body) {
  return zero_or_errno(call, body) == 0 ? 0 : -1;
}

// The pointer, or null with errno set.
template <class Body>
auto pointer_or_null(const char* call, Body&& body) {
  const auto outcome = without_exceptions(body);
  if (!outcome) refuse(call, outcome.error());
  return outcome ? *outcome : nullptr;
}

}  // namespace verbena

// Marks a definition that a version script lists.
#define VERBENA_EXPORT extern "C" __attribute__((visibility("default")))
