// Moving private pages onto the process file and back, at the same addresses. All of it uses raw system calls, because
// UCX and libfabric hook libc's and would take a move for the end of the very memory that they are registering.
#pragma once

#include <span>

#include "os/linux/page_map.hpp"

namespace verbena::memory {

// Whether the calling thread is the only one besides the service thread.
bool is_only_thread();
// Sanitizers and valgrind keep their own picture of the address space, which a move would falsify.
bool is_under_memory_checker();

// A shared mapping of the process file in the place of private pages.
struct MovedArea {
  os::AddressRange range;
  int protection;
  int file;
  std::uint64_t offset;

  MovedArea part(os::AddressRange within) const {
    return {within, protection, file, offset + (within.begin - range.begin)};
  }
};

// Nothing else may write to the pages during either call. They use no memory but the stack, since the pages may hold
// part of the heap. After a failure the pages are as they were.
bool move_onto_file(const os::PageMap& page_map, os::AddressRange pages, int file, std::uint64_t offset);
bool move_back_alone(MovedArea area, int mmap_flags);

// Loses no write of another thread, but leaves a private mapping of the file where there was anonymous memory.
bool move_back_among_threads(const MovedArea& area);

// Moved pages are not inherited, since parent and child would share them. The child gets copies in their place.
void copy_pages_before_fork(std::span<const MovedArea> areas);
void drop_copies();

}  // namespace verbena::memory
