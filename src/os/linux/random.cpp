#include "os/random.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <random>

namespace verbena::os {

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  if (syscall(SYS_getrandom, &bits, sizeof bits, 0) == sizeof bits) return bits;
  std::random_device device;  // Where a sandbox refuses the call.
  return std::uint64_t{device()} << 32 | device();
}

}  // namespace verbena::os
