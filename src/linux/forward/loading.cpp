// Loads Verbena's libraries wherever a program asks for a copy of rdma-core's.
#include "linux/forward/loading.hpp"

#include <link.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <optional>

#include "base/saved_errno.hpp"
#include "os/linux/interposing.hpp"

namespace verbena::forward {
namespace {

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

// By its first call, a program that is linked with them may have changed its root or its user.
[[gnu::constructor]] void load_what_is_linked() {
  const SavedErrno saved_errno;
  std::array<bool, 2> needed{};
  dl_iterate_phdr(note_needs, needed.data());
  for (const Library library : {Library::ibverbs, Library::rdmacm}) {
    if (needed[static_cast<int>(library)]) load(library);
  }
}

[[gnu::noinline]] void* open_own(Library library, int flags, void* (*open)(const char*, int)) {
  Dl_info self{.dli_fname = ""};
  dladdr(reinterpret_cast<void*>(&load_what_is_linked), &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  const int folder_length = slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0;
  std::array<char, PATH_MAX> path;
  std::snprintf(path.data(), path.size(), "%.*s%s.so.1", folder_length, self.dli_fname, stem_of(library));
  return open(path.data(), flags);
}

}  // namespace

void* load(Library library) {
  void* handle = open_own(library, RTLD_NOW | RTLD_LOCAL, dlopen);
  if (handle == nullptr) std::fprintf(stderr, "verbena: %s cannot be loaded\n  %s\n", stem_of(library), dlerror());
  return handle;
}

}  // namespace verbena::forward

// dlopen searches the RPATH of whoever called it, so all other names are passed on by a jump.
VERBENA_WRAP(void*, dlopen, (const char* path, int flags)) {
  const auto next = VERBENA_NEXT(dlopen);
  if (const auto library = verbena::forward::library_named(path))
    return verbena::forward::open_own(*library, flags, next);
  return next(path, flags);
}
