// Hashes, compares and poisons the bytes in a program's buffers. The caller has made sure that they are mapped. A buggy
// program may have freed them or be writing to them. The checker reports that itself, so sanitizers do not see this
// code.
#pragma once

#include <cstddef>
#include <optional>

#include "os/memory_map.hpp"

namespace verbena::check {

std::uint64_t digest_of(os::AddressRange range, std::uint64_t seed);
std::optional<std::uint64_t> first_change(os::AddressRange range, const std::byte* saved);

void fill_with_poison(os::AddressRange range);
std::optional<std::uint64_t> first_without_poison(os::AddressRange range);
// Puts `saved` back wherever poison is left, and keeps what the program has written.
void replace_poison(os::AddressRange range, const std::byte* saved);

}  // namespace verbena::check
