// Runs the agent's registry on arbitrary input, for the fuzzer and for a test.
#pragma once

#include <cstdint>
#include <span>

namespace verbena::test {

// Aborts if the agent misbehaves. Returns how many requests were well formed enough to be served.
unsigned fuzz_agent(std::span<const std::uint8_t> input);

}  // namespace verbena::test
