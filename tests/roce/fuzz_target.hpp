#pragma once

#include <cstddef>
#include <cstdint>

// Takes the input for a run of datagrams, and gives each to the parser, to the ICRC, and to a responder or a busy
// requester. Throws if one of them breaks a rule.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
