// Ways to wait for another thread or process. None is a cancellation point.
#pragma once

#include "os/clock.hpp"

namespace verbena::os {

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void yield_cpu();
void sleep_for(Duration duration);

// Spins at first, then yields, then sleeps: the other side may be running, waiting for this core, or stopped.
class Backoff {
 public:
  void pause() {
    if (is_sleeping()) return sleep_for(std::chrono::microseconds{200});
    rounds_++ < kSpins ? relax_cpu() : yield_cpu();
  }
  bool is_sleeping() const { return rounds_ >= kSpins + kYields; }

 private:
  static constexpr unsigned kSpins = 200;
  static constexpr unsigned kYields = 200;

  unsigned rounds_ = 0;
};

}  // namespace verbena::os
