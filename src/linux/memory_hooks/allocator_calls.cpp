// glibc's allocator unmaps memory without going through the calls that can be wrapped. So what it has done is worked
// out from its own records, before and after the calls that give memory back.
#include <gnu/libc-version.h>
#include <valgrind/valgrind.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/lock_rank.hpp"
#include "linux/memory_hooks/glibc_heap.hpp"

namespace verbena::memory_hooks {
namespace {

// Both are set before the listener.
std::atomic<bool> allocator_is_glibc{false};
std::atomic<bool> thread_heaps_are_usual{false};

// dlsym frees its last error message, and this library's constructors may not have run yet.
[[gnu::tls_model("initial-exec")]] thread_local bool is_finding_free = false;

bool is_in_libc(const void* function) {
  Dl_info found{}, libc{};
  return dladdr(function, &found) != 0 && dladdr(reinterpret_cast<void*>(&gnu_get_libc_version), &libc) != 0 &&
         found.dli_fbase == libc.dli_fbase;
}

os::AddressRange mapping_of(const Chunk& chunk) {
  return {chunk.address() & -static_cast<std::uint64_t>(getpagesize()),
          round_up_to_page(chunk.address() + chunk.size())};
}

// `release` frees or resizes the block, and returns where it now is, or null.
[[gnu::always_inline]] inline void releasing(const Call& call, void* block, auto release) {
  const Chunk& chunk = Chunk::of(block);
  if (chunk.has_own_mapping()) {
    os::AddressRange gone = mapping_of(chunk);
    if (release() == block) gone.begin = mapping_of(chunk).end;
    call.has_unmapped(gone, os::Unmapping::free_unmapped);
  } else if (chunk.is_in_thread_heap() && thread_heaps_are_usual.load(std::memory_order_relaxed)) {
    const ThreadHeapWatch watch{call, chunk};
    release();
  } else {
    const BreakWatch watch{call, os::Unmapping::free_unmapped};
    release();
  }
}

bool follows_allocator(const Call& call) { return call && allocator_is_glibc.load(std::memory_order_relaxed); }

}  // namespace

VERBENA_HOOK(void, free, (void* block)) {
  if (block == nullptr) return;
  auto* next = reinterpret_cast<void (*)(void*)>(os::found_at_load<"free">);
  if (next == nullptr) [[unlikely]] {
    if (std::exchange(is_finding_free, true)) return;
    next = VERBENA_NEXT(free);
    is_finding_free = false;
  }
  const Call call;
  if (!follows_allocator(call)) return next(block);
  releasing(call, block, [=]() -> void* { return next(block), nullptr; });
}

VERBENA_HOOK(void*, realloc, (void* block, std::size_t size)) {
  const Call call;
  if (block == nullptr || !follows_allocator(call)) return VERBENA_NEXT(realloc)(block, size);
  void* result = nullptr;
  releasing(call, block, [&] {
    result = VERBENA_NEXT(realloc)(block, size);
    return result == nullptr && size != 0 ? block : result;
  });
  return result;
}

VERBENA_HOOK(int, malloc_trim, (std::size_t padding)) {
  const Call call;
  if (!follows_allocator(call)) return VERBENA_NEXT(malloc_trim)(padding);
  const BreakWatch watch{call, os::Unmapping::malloc_trim};
  return call->call_malloc_trim(VERBENA_NEXT(malloc_trim), padding);
}

}  // namespace verbena::memory_hooks

void verbena_set_memory_listener(verbena::os::MemoryListener* new_listener) {
  using namespace verbena::memory_hooks;
  if (new_listener != nullptr) {
    // valgrind replaces the allocator's code and leaves its symbols. Huge pages change the size of threads' heaps.
    allocator_is_glibc = RUNNING_ON_VALGRIND == 0 && is_in_libc(verbena::os::next_definition<"free">()) &&
                         is_in_libc(verbena::os::next_definition<"realloc">());
    const char* tunables = std::getenv("GLIBC_TUNABLES");
    thread_heaps_are_usual = tunables == nullptr || std::strstr(tunables, "glibc.malloc.hugetlb") == nullptr;
  }
  listener.store(new_listener);
}

#if defined(VERBENA_CHECK_LOCKS)
verbena::HeldLocks* verbena::verbena_held_locks() { return &verbena::locks_held_in_library(); }
#endif
