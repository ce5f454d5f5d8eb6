// The calls by which a program, or an allocator other than glibc's, changes its mappings.
#include <sys/mman.h>
#include <sys/shm.h>

#include <cerrno>

#include "linux/memory_hooks/hooks.hpp"

namespace verbena::memory_hooks {
namespace {

using os::Unmapping;

constexpr int kDontNeedLocked = 24, kGuardInstall = 102;  // Older headers lack them.
constexpr int kDontUnmap = 4;

bool has_failed(int result) { return result == -1; }
bool has_failed(const void* result) { return result == MAP_FAILED; }

// Makes a call that, if it succeeds, unmaps the range.
auto unmapping(const Call& call, os::AddressRange range, Unmapping cause, auto make_call) {
  call->before_unmapping(range);
  const auto result = make_call();
  if (!has_failed(result)) call.has_unmapped(range, cause);
  return result;
}

}  // namespace

VERBENA_HOOK(int, munmap, (void* start, std::size_t size)) {
  const auto next = [=] { return VERBENA_NEXT(munmap)(start, size); };
  const Call call;
  return call ? unmapping(call, pages_at(start, size), Unmapping::munmap, next) : next();
}

VERBENA_HOOK(void*, mmap, (void* start, std::size_t size, int protection, int flags, int fd, off_t offset)) {
  const auto next = [=] { return VERBENA_NEXT(mmap)(start, size, protection, flags, fd, offset); };
  const Call call;
  const bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
  return call && replaces ? unmapping(call, pages_at(start, size), Unmapping::mapped_over, next) : next();
}

VERBENA_HOOK(void*, mmap64, (void* start, std::size_t size, int protection, int flags, int fd, off_t offset)) {
  return wrapped_mmap(start, size, protection, flags, fd, offset);
}

VERBENA_HOOK(void*, mremap, (void* start, std::size_t size, std::size_t new_size, int flags, ...)) {
  VERBENA_VARIADIC_ARGUMENT(void*, target, flags, (flags & (MREMAP_FIXED | kDontUnmap)) != 0);
  const auto next = [=] { return VERBENA_NEXT(mremap)(start, size, new_size, flags, target); };
  const Call call;
  if (!call) return next();

  const os::AddressRange source = pages_at(start, size);
  call->before_unmapping(source);
  void* result =
      (flags & MREMAP_FIXED) != 0 ? unmapping(call, pages_at(target, new_size), Unmapping::mapped_over, next) : next();
  if (has_failed(result)) return result;
  call.has_unmapped({result == start ? pages_at(start, new_size).end : source.begin, source.end}, Unmapping::mremap);
  return result;
}

// MADV_FREE is not among those that discard: the kernel leaves pages alone that an adapter has pinned.
VERBENA_HOOK(int, madvise, (void* start, std::size_t size, int advice)) {
  const Call call;
  const int result = VERBENA_NEXT(madvise)(start, size, advice);
  // ENOMEM says that the range has holes, and that the advice has been applied to the rest.
  if (!call || (result != 0 && errno != ENOMEM)) return result;
  if (advice == MADV_DONTNEED || advice == kDontNeedLocked || advice == kGuardInstall) {
    call.has_unmapped(pages_at(start, size), Unmapping::madvise_discarded);
  } else if (advice == MADV_REMOVE) {
    call.has_unmapped(pages_at(start, size), Unmapping::madvise_removed);
  } else {
    call->on_advice(pages_at(start, size));
  }
  return result;
}

VERBENA_HOOK(int, mprotect, (void* start, std::size_t size, int protection)) {
  if (const Call call; call) call->before_protecting(pages_at(start, size), protection);
  return VERBENA_NEXT(mprotect)(start, size, protection);
}

VERBENA_HOOK(void*, shmat, (int id, const void* start, int flags)) {
  const auto next = [=] { return VERBENA_NEXT(shmat)(id, start, flags); };
  const Call call;
  shmid_ds segment{};
  if (!call || (flags & SHM_REMAP) == 0 || shmctl(id, IPC_STAT, &segment) != 0) return next();
  const std::uint64_t begin = address_of(start) & -static_cast<std::uint64_t>(SHMLBA);
  return unmapping(call, {begin, round_up_to_page(begin + segment.shm_segsz)}, Unmapping::mapped_over, next);
}

VERBENA_HOOK(int, shmdt, (const void* start)) {
  const auto next = [=] { return VERBENA_NEXT(shmdt)(start); };
  const Call call;
  return call ? unmapping(call, call->segment_at(address_of(start)), Unmapping::shmdt, next) : next();
}

VERBENA_HOOK(int, brk, (void* end)) {
  const Call call;
  if (!call) return VERBENA_NEXT(brk)(end);
  const BreakWatch watch{call, Unmapping::brk};
  return VERBENA_NEXT(brk)(end);
}

VERBENA_HOOK(void*, sbrk, (intptr_t increment)) {
  const Call call;
  if (!call) return VERBENA_NEXT(sbrk)(increment);
  const BreakWatch watch{call, Unmapping::brk};
  return VERBENA_NEXT(sbrk)(increment);
}

}  // namespace verbena::memory_hooks
