// Makes a program use Verbena's libraries wherever it asks for rdma-core's: a preloaded library comes before every
// RPATH, and before a renamed copy's symbols. Every child process loads this one, so it needs only libc. Each of its
// functions jumps to that of Verbena's library, which is loaded when needed.
//
// LD_AUDIT could redirect the search itself, but under it glibc sizes the static TLS before it has loaded any library,
// and programs that link jemalloc or a sanitizer no longer start.
#include <link.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>

#include "base/saved_errno.hpp"
#include "os/linux/interposing.hpp"

namespace verbena::forward {
namespace {

enum class Library : std::uint8_t { ibverbs, rdmacm };

const char* stem_of(Library library) { return library == Library::ibverbs ? "libibverbs" : "librdmacm"; }

// STEM.so with any version, in any folder. A wheel's copy has a hash before that, as in libibverbs-1a2b3c4d.so.1.14.
bool is_copy_of(Library library, const char* path) {
  const char* slash = std::strrchr(path, '/');
  const char* rest = slash != nullptr ? slash + 1 : path;
  const char* stem = stem_of(library);
  if (std::strncmp(rest, stem, std::strlen(stem)) != 0) return false;
  rest += std::strlen(stem);
  while (*rest == '-') rest += 1 + std::strspn(rest + 1, "0123456789abcdef");
  return std::strncmp(rest, ".so", 3) == 0 && (rest[3] == '\0' || rest[3] == '.');
}

std::optional<Library> library_named(const char* path) {
  for (const Library library : {Library::ibverbs, Library::rdmacm}) {
    if (path != nullptr && is_copy_of(library, path)) return library;
  }
  return std::nullopt;
}

// Notes, in an array of two flags, the libraries that an object was linked with.
int note_needs(dl_phdr_info* object, std::size_t, void* needed) {
  const ElfW(Dyn)* entries = nullptr;
  for (int index = 0; index < object->dlpi_phnum; ++index) {
    const ElfW(Phdr)& segment = object->dlpi_phdr[index];
    if (segment.p_type == PT_DYNAMIC) entries = reinterpret_cast<const ElfW(Dyn)*>(object->dlpi_addr + segment.p_vaddr);
  }
  if (entries == nullptr) return 0;
  ElfW(Addr) strings = 0;
  for (const auto* entry = entries; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
  }
  if (strings < object->dlpi_addr) strings += object->dlpi_addr;  // The loader relocates only a writable table.
  for (const auto* entry = entries; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != DT_NEEDED) continue;
    const auto library = library_named(reinterpret_cast<const char*>(strings + entry->d_un.d_val));
    if (library) static_cast<bool*>(needed)[static_cast<int>(*library)] = true;
  }
  return 0;
}

[[gnu::noinline]] void* open_own(Library library, int flags, void* (*open)(const char*, int)) {
  Dl_info self{.dli_fname = ""};
  dladdr(reinterpret_cast<void*>(&open_own), &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  const int folder_length = slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0;
  std::array<char, PATH_MAX> path;
  std::snprintf(path.data(), path.size(), "%.*s%s.so.1", folder_length, self.dli_fname, stem_of(library));
  return open(path.data(), flags);
}

// The handle of Verbena's library, which lies beside this one. Null, with the reason on stderr, if it cannot be loaded.
void* load(Library library) {
  void* handle = open_own(library, RTLD_NOW | RTLD_LOCAL, dlopen);
  if (handle == nullptr) std::fprintf(stderr, "verbena: %s cannot be loaded\n  %s\n", stem_of(library), dlerror());
  return handle;
}

// Loads them at once, since by its first call the program may have changed its root folder or its user.
[[gnu::constructor]] void load_what_is_linked() {
  const SavedErrno saved_errno;
  std::array<bool, 2> needed{};
  dl_iterate_phdr(note_needs, needed.data());
  for (const Library library : {Library::ibverbs, Library::rdmacm}) {
    if (needed[static_cast<int>(library)]) load(library);
  }
}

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

// The function to call if the library cannot be loaded. Only those listed can return a pointer without being given an
// object first.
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

// dlopen searches the RPATH of whoever called it, so all other names are passed on by a jump.
VERBENA_WRAP(void*, dlopen, (const char* path, int flags)) {
  const auto next = VERBENA_NEXT(dlopen);
  if (const auto library = library_named(path)) return open_own(*library, flags, next);
  return next(path, flags);
}

}  // namespace verbena::forward
