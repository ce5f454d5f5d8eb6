#pragma once

#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <type_traits>

#include "sysfs/view.hpp"

static_assert(sizeof(void*) == 8, "each call and its 64-bit twin are taken to be one");

// Defines libc's function `name`. In C++ it is wrapped_<name>, so libc's headers promise nothing about its arguments.
#define VERBENA_WRAP(type, name, parameters)                                                   \
  extern "C" __attribute__((visibility("default"))) type wrapped_##name parameters asm(#name); \
  type wrapped_##name parameters
#define VERBENA_ALIAS(twin, name) \
  extern "C" decltype(wrapped_##name) wrapped_##twin asm(#twin) __attribute__((alias(#name), visibility("default")))

// The definition that the wrapper of `name` hides.
#define VERBENA_NEXT(name) reinterpret_cast<decltype(&wrapped_##name)>(next_definition<#name>())

namespace verbena::sysfs {

template <std::size_t N>
struct SymbolName {
  constexpr SymbolName(const char (&literal)[N]) { std::copy_n(literal, N, text); }
  char text[N];
};

// Looked up at load, because dlsym is not safe in every place where these calls are.
template <SymbolName Name>
inline void* const found_at_load = dlsym(RTLD_NEXT, Name.text);

template <SymbolName Name>
void* next_definition() {
  return found_at_load<Name> != nullptr ? found_at_load<Name>
                                        : dlsym(RTLD_NEXT, Name.text);  // For an earlier constructor.
}

template <class T>
constexpr T failure() {
  if constexpr (std::is_pointer_v<T>) {
    return nullptr;
  } else {
    return -1;
  }
}

template <class T>
T fail_with(int error) {
  errno = error;
  return failure<T>();
}

// Apart from `dispatch`, so that other paths do not pay for its large frame.
template <class Real, class InView>
[[gnu::noinline, gnu::cold]] auto dispatch_in_view(int folder, const char* path, Real real, InView in_view) {
  Place place;
  locate(folder, path, place);
  if (place.error != 0) return fail_with<decltype(real(path))>(place.error);
  return place.node == kNoNode ? real(place.path.data()) : in_view(place);
}

// Calls `in_view` with the place that the path names, or else `real` with the path. A folder of the view is no folder
// to the kernel, so only a call that has failed with ENOTDIR needs a second look.
template <class Real, class InView>
auto dispatch(int descriptor, const char* path, Real real, InView in_view) {
  if (is_in_view(path)) [[unlikely]]
    return dispatch_in_view(kNoNode, path, real, in_view);
  const auto outcome = real(path);
  if (outcome != failure<decltype(real(path))>() || descriptor == AT_FDCWD || errno != ENOTDIR) return outcome;
  const int folder = path == nullptr || path[0] == '/' ? kNoNode : node_of(descriptor);
  return folder == kNoNode ? outcome : dispatch_in_view(folder, path, real, in_view);
}

}  // namespace verbena::sysfs
