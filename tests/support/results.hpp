// For tests that call Verbena's inner layers.
#pragma once

#include "base/result.hpp"
#include "support/checks.hpp"

namespace verbena::test {

template <class T>
T must(Result<T> result, std::source_location where = std::source_location::current()) {
  if (!result) give_up(result.error().text(), where);
  return std::move(*result);
}

}  // namespace verbena::test
