// Memory for code that runs inside the program's own memory calls. It comes from raw system calls, since malloc may be
// the caller. It lies far from the program's mappings, since the program may mean to reuse a range that it has
// unmapped.
#pragma once

#include <memory_resource>

#include "os/address_range.hpp"

namespace verbena::os {

// As mmap. Empty if that fails.
AddressRange map_distant(std::uint64_t size, int protection, int flags, int file = -1, std::uint64_t offset = 0);
void unmap_distant(AddressRange range);

// The upstream resource for a pool of small blocks.
std::pmr::memory_resource* distant_pages();

}  // namespace verbena::os
