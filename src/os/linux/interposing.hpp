// Macros for a preloaded library that interposes functions of the C library.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <cstdarg>
#include <cstddef>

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

// Looked up at load, because these functions may be called where dlsym is not safe.
template <SymbolName Name>
inline void* const found_at_load = dlsym(RTLD_NEXT, Name.text);

template <SymbolName Name>
void* next_definition() {
  return found_at_load<Name> != nullptr ? found_at_load<Name>
                                        : dlsym(RTLD_NEXT, Name.text);  // If called from an earlier constructor.
}

}  // namespace verbena::os
