#pragma once

#include <cstdint>
#include <functional>

namespace verbena::test {

#ifdef __x86_64__
inline constexpr bool kCountsInstructions = true;
#else
inline constexpr bool kCountsInstructions = false;
#endif

// How many instructions this thread runs for `work`, outside the kernel: a cost that no load on the machine changes.
// Each takes a trap, so counting ends at `most`.
std::uint64_t instructions_of(const std::function<void()>& work, std::uint64_t most = 200'000);

// Runs `work`, and calls `interruption` from a signal handler after that many of its instructions. False if it had
// fewer.
bool interrupt_after(std::uint64_t instructions, const std::function<void()>& work,
                     const std::function<void()>& interruption);

}  // namespace verbena::test
