// The fuzzer's entry point, which a test also calls.
#pragma once

#include <cstddef>
#include <cstdint>

// Decodes the input as a run of MADs, and gives each to a state machine with ids in several states. Aborts on a fault.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
