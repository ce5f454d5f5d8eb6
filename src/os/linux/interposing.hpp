// Macros for a preloaded library that interposes functions of the C library.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <cstdarg>
#include <cstddef>
#include <string_view>

static_assert(sizeof(void*) == 8, "each call and its 64-bit twin are taken to be one");

// Defines libc's function `name`. In C++ it is wrapped_<name>, so libc's headers promise nothing about its arguments.
#define VERBENA_WRAP(type, name, parameters)                                                   \
  extern "C" __attribute__((visibility("default"))) type wrapped_##name parameters asm(#name); \
  type wrapped_##name parameters
#define VERBENA_ALIAS(twin, name) \
  extern "C" decltype(wrapped_##name) wrapped_##twin asm(#twin) __attribute__((alias(#name), visibility("default")))

// The definition that the wrapper of `name` hides.
#define VERBENA_NEXT(name) reinterpret_cast<decltype(&wrapped_##name)>(verbena::os::next_definition<#name>())

// Declares `name` as the one variadic argument, which follows the parameter `last`; or as zero, unless `is_given`.
#define VERBENA_VARIADIC_ARGUMENT(type, name, last, is_given)                                                        \
  va_list rest;                                                                                                      \
  va_start(rest, last);                                                                                              \
  const auto name = (is_given) ? va_arg(rest, type) : static_cast<type>(0); /* NOLINT(bugprone-macro-parentheses) */ \
  va_end(rest)

namespace verbena::os {

constexpr bool open_takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

template <std::size_t N>
struct SymbolName {
  constexpr SymbolName(const char (&literal)[N]) { std::copy_n(literal, N, text); }
  char text[N];
};

// Of the wrapped functions whose versions behave differently, the one that programs are built against.
constexpr const char* current_version_of(std::string_view name) {
  if (name == "glob") return "GLIBC_2.27";
  if (name == "quick_exit") return "GLIBC_2.24";
  if (name == "posix_spawn" || name == "posix_spawnp") return "GLIBC_2.15";
  if (name == "lio_listio") return "GLIBC_2.4";
  return name == "realpath" ? "GLIBC_2.3" : nullptr;
}

template <SymbolName Name>
void* find_next() {
  void* found = dlsym(RTLD_NEXT, Name.text);
  if constexpr (constexpr const char* version = current_version_of(Name.text); version != nullptr) {
    // Before glibc 2.36 dlsym finds the oldest version. Another library's wrapper still comes first.
    void* current = dlvsym(RTLD_NEXT, Name.text, version);
    Dl_info one{}, other{};
    const bool is_older = current != nullptr && current != found && dladdr(found, &one) != 0 &&
                          dladdr(current, &other) != 0 && one.dli_fbase == other.dli_fbase;
    if (is_older) return current;
  }
  return found;
}

// Looked up at load, because these functions may be called where dlsym is not safe.
template <SymbolName Name>
inline void* const found_at_load = find_next<Name>();

template <SymbolName Name>
void* next_definition() {
  return found_at_load<Name> != nullptr ? found_at_load<Name>
                                        : find_next<Name>();  // If called from an earlier constructor.
}

}  // namespace verbena::os
