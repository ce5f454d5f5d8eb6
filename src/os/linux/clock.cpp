#include "os/backoff.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace verbena::os {

Instant coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Instant{std::chrono::seconds{now.tv_sec} + std::chrono::nanoseconds{now.tv_nsec}};
}

void yield_cpu() { sched_yield(); }

void sleep_for(Duration duration) {
  const auto nanoseconds = std::chrono::nanoseconds{duration}.count();
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, nullptr);
}

}  // namespace verbena::os
