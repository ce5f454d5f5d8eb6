// A preloaded library comes before every RPATH, and before a renamed copy's symbols. Every child process loads this
// one, so it needs only libc: each of its functions jumps to that of Verbena's library, which is loaded when needed.
//
// LD_AUDIT could redirect the search itself, but under it glibc sizes the static TLS before it has loaded any library,
// and programs that link jemalloc or a sanitizer no longer start.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>

#include "base/saved_errno.hpp"
#include "linux/forward/loading.hpp"

namespace verbena::forward {
namespace {

// No exported function has more than six arguments, or any but integers and pointers, so they all lie in registers.
using Word = std::uintptr_t;
using Function = Word(Word, Word, Word, Word, Word, Word);

// Holds no pointer, for the loader would have to relocate each.
struct Export {
  Library library;
  std::array<char, 40> name;  // Empty for a variable.
  std::array<char, 23> version;
};

#define VERBENA_FUNCTION(index, library, name, version) Export{Library::library, {name}, {version}},
#define VERBENA_VARIABLE(index, size) Export{},
#define VERBENA_SYMBOL(index, symbol)
constexpr Export kExports[] = {
#include "exports.inc"
};
#undef VERBENA_FUNCTION
#undef VERBENA_VARIABLE
#undef VERBENA_SYMBOL

constinit std::array<std::atomic<Function*>, std::size(kExports)> targets{};

template <Word Value>
Word fail_with(Word, Word, Word, Word, Word, Word) {
  errno = ELIBACC;
  return Value;
}

// For when the library cannot be loaded. Other functions that return a pointer need an object from one of these.
Function* failure_of(const char* name) {
  for (const char* source : {"ibv_get_device_list", "ibv_import_device", "ibv_get_sysfs_path", "rdma_get_devices",
                             "rdma_create_event_channel"}) {
    if (std::strcmp(name, source) == 0) return fail_with<0>;
  }
  if (std::strstr(name, "_str") == nullptr) return fail_with<~Word{0}>;
  return [](Word, Word, Word, Word, Word, Word) { return reinterpret_cast<Word>("unknown"); };
}

// Finds all of the library's functions at once, so that no later call waits for the loader's lock.
[[gnu::noinline, gnu::cold]] Function* find_target(std::size_t wanted) {
  const SavedErrno saved_errno;
  const Library library = kExports[wanted].library;
  void* handle = load(library);
  for (std::size_t index = 0; handle != nullptr && index < targets.size(); ++index) {
    const auto& [owner, name, version] = kExports[index];
    if (owner != library || name[0] == '\0') continue;
    targets[index].store(reinterpret_cast<Function*>(dlvsym(handle, name.data(), version.data())));
  }
  Function* found = targets[wanted].load();
  return found != nullptr ? found : failure_of(kExports[wanted].name.data());
}

[[gnu::always_inline]] inline Function* target_of(std::size_t index) {
  Function* known = targets[index].load(std::memory_order_acquire);
  return known != nullptr ? known : find_target(index);
}

}  // namespace

#define VERBENA_FUNCTION(index, library, name, version)                                                         \
  [[gnu::visibility("default")]] Word verbena_forward_##index(Word a, Word b, Word c, Word d, Word e, Word f) { \
    return target_of(index)(a, b, c, d, e, f);                                                                  \
  }
// Only vendors' libraries use one, and Verbena's own copy stays zero too.
#define VERBENA_VARIABLE(index, size) [[gnu::visibility("default")]] char verbena_forward_##index[size];
#define VERBENA_SYMBOL(index, symbol) asm(".symver verbena_forward_" #index ", " symbol);
extern "C" {
#include "exports.inc"
}

}  // namespace verbena::forward
