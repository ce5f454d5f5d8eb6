// The return types of calls that can fail, and the macros that pass a failure on.
#pragma once

#include <optional>
#include <utility>
#include <variant>

#include "base/error.hpp"

namespace verbena {

// A value, or the reason why there is none. Test it before looking at either.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T&& value) : outcome_(std::in_place_index<0>, std::move(value)) {}
  template <std::convertible_to<T> U>
  Result(U&& value) : outcome_(std::in_place_index<0>, std::forward<U>(value)) {}  // NOLINT(bugprone-forwarding-*)
  Result(const Error& error) : outcome_(std::in_place_index<1>, error) {}

  explicit operator bool() const { return outcome_.index() == 0; }
  T& operator*() & { return std::get<0>(outcome_); }
  const T& operator*() const& { return std::get<0>(outcome_); }
  T&& operator*() && { return std::get<0>(std::move(outcome_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Error& error() const { return std::get<1>(outcome_); }

 private:
  std::variant<T, Error> outcome_;
};

// Success (`return {};`), or an error.
class [[nodiscard]] Status {
 public:
  Status() : error_(std::nullopt) {}  // Not defaulted: `return {}` would then zero the error's storage too.
  Status(const Error& error) : error_(error) {}

  explicit operator bool() const { return !error_.has_value(); }
  const Error& error() const { return *error_; }

 private:
  std::optional<Error> error_;
};

}  // namespace verbena

// Returns the error of a Status or Result, if it has one, from the calling function.
#define VERBENA_TRY(expression)                                      \
  do {                                                               \
    if (const auto& outcome_ = (expression); !outcome_) [[unlikely]] \
      return outcome_.error();                                       \
  } while (false)

// Moves the value of a Result into `target`, or returns its error from the calling function.
#define VERBENA_TRY_SET(target, expression) \
  do {                                      \
    VERBENA_TRY_LET(set_value, expression); \
    (target) = std::move(set_value);        \
  } while (false)

// Declares `name` as the value of a Result, or returns its error from the calling function.
#define VERBENA_TRY_LET(name, expression) \
  auto name##_result = (expression);      \
  if (!name##_result) [[unlikely]]        \
    return name##_result.error();         \
  auto& name = *name##_result  // NOLINT(bugprone-macro-parentheses)
