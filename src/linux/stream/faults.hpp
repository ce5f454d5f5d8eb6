#pragma once

#include <csetjmp>

#include "base/function_ref.hpp"
#include "linux/stream/guard.hpp"

namespace verbena::stream {

// Runs a copy to or from the program's memory. False if it faults, and the switch's handler has jumped back here.
[[gnu::noinline]] inline bool survives_fault(FunctionRef<void()> copy) {
  sigjmp_buf recovery;
  const bool has_faulted = sigsetjmp(recovery, 0) != 0;
  if (!has_faulted) {
    this_thread().recovery = &recovery;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    copy();
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  this_thread().recovery = nullptr;
  return !has_faulted;
}

}  // namespace verbena::stream
