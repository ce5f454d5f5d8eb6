#pragma once

#include <fcntl.h>

#include "os/fd.hpp"

namespace verbena::stream {

// As os::Fd::adopt, but moves the descriptor out of the low numbers, which programs count on and overwrite.
inline Result<os::Fd> own_descriptor(int fd, const char* call) {
  constexpr int kOutOfTheWay = 512;
  VERBENA_TRY_LET(low, os::Fd::adopt(fd, call));
  os::Fd high{fcntl(low.get(), F_DUPFD_CLOEXEC, kOutOfTheWay)};
  return high ? std::move(high) : std::move(low);
}

}  // namespace verbena::stream
