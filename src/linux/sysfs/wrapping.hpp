#pragma once

#include <fcntl.h>

#include <cerrno>
#include <type_traits>

#include "linux/sysfs/view.hpp"
#include "os/linux/interposing.hpp"

namespace verbena::sysfs {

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
