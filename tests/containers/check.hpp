#pragma once

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

inline void check(bool holds, const char* what) {
  if (holds) return;
  std::printf("failed: %s (%s)\n", what, std::strerror(errno));
  std::exit(1);
}
