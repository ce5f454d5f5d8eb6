#include "os/backoff.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace verbena::os {

void yield_cpu() { sched_yield(); }

void sleep_for(Duration duration) {
  const auto nanoseconds = std::chrono::nanoseconds{duration}.count();
  const timespec time{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, nullptr);
}

void Backoff::pause() {
  if (is_sleeping()) return sleep_for(std::chrono::microseconds{200});
  rounds_++ < kSpins ? relax_cpu() : yield_cpu();
}

}  // namespace verbena::os
