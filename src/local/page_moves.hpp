#pragma once

#include <optional>
#include <span>

#include "os/memory_map.hpp"

// Moving private pages onto the process file and back, at the same addresses. All of it uses raw system calls, because
// UCX and libfabric hook libc's and would take a move for the end of the very memory that they are registering.
namespace verbena::local {

// Whether the calling thread is the only one besides the service thread.
bool is_only_thread();
// Sanitizers and valgrind keep their own picture of the address space, which a move would falsify.
bool is_under_memory_checker();

// How many bytes a move would copy: those that are resident or swapped. Empty if more than `most`, or if that
// cannot be found out.
std::optional<std::uint64_t> touched_bytes(os::AddressRange pages, std::uint64_t most);

// Nothing else may write to the pages during these two. They use no memory but the stack, since the pages may hold
// part of the heap. After a failure the pages are as they were.
bool move_onto_file(os::AddressRange pages, int file, std::uint64_t offset);
bool move_back_alone(const os::MappedArea& area, int file);

// Loses no write of another thread, but leaves a private mapping of the file where there was anonymous memory.
bool move_back_among_threads(const os::MappedArea& area, int file);

// Moved pages are not inherited, since parent and child would share them. The child gets copies in their place.
void copy_pages_before_fork(std::span<const os::MappedArea> areas, int file);
void drop_copies_in_parent();
// Must come before anything else that the child does with the heap.
void place_copies_in_child();

}  // namespace verbena::local
