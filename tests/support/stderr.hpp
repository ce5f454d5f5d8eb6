#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <string>

#include "support/memory.hpp"

namespace verbena::test {

// What this process writes to its standard error while `work` runs.
inline std::string stderr_of(const std::function<void()>& work) {
  const os::Fd saved{dup(STDERR_FILENO)}, file = make_memfd();
  dup2(file.get(), STDERR_FILENO);
  EXPECT_NO_THROW(work());
  dup2(saved.get(), STDERR_FILENO);
  std::ifstream written{"/proc/self/fd/" + std::to_string(file.get())};
  return {std::istreambuf_iterator<char>{written}, {}};
}

}  // namespace verbena::test
