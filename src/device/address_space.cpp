#include "device/address_space.hpp"

namespace verbena::device {
namespace {

const char* describe_cause(os::Unmapping cause) {
  using os::Unmapping;
  switch (cause) {
    case Unmapping::munmap: return "unmapped by munmap";
    case Unmapping::mremap: return "moved or cut off by mremap";
    case Unmapping::mapped_over: return "replaced by a mapping at a fixed address";
    case Unmapping::shmdt: return "detached by shmdt";
    case Unmapping::brk: return "unmapped when brk or sbrk shrank the heap";
    case Unmapping::free_unmapped: return "unmapped by free or realloc";
    case Unmapping::free_discarded: return "discarded by free or realloc";
    case Unmapping::malloc_trim: return "discarded by malloc_trim";
    case Unmapping::madvise_discarded:
    case Unmapping::madvise_removed: break;
  }
  return "discarded by madvise";
}

}  // namespace

Fault explain_loss(const ErrorClass& kind, const Loss& loss) {
  return Fault{
      kind,
      "the {} bytes at {x} under key {x}{pid} touch memory that was {} while it was registered, and an adapter "
      "would use the old pages; deregister memory before giving it up",
      loss.buffer.length,
      loss.buffer.address,
      loss.buffer.key,
      describe_cause(loss.cause)};
}

}  // namespace verbena::device
