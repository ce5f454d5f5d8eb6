#pragma once

#include <atomic>
#include <utility>

#include "linux/stream/holders.hpp"

namespace verbena::stream {

// What a stream knows of the program's socket.
struct Socket {
  const int& fd;  // Any of its descriptors, to be read anew at each use.
  bool is_opener;
  bool is_shared;  // With processes that stand by.
  // An error that the next call is to report, though the kernel does not have it. Only the kernel can set its own.
  std::atomic<int>& pending_error;
  mutable bool is_marked_unsound = false;

  void mark_unsound() const {
    if (is_shared && !std::exchange(is_marked_unsound, true)) holders::set_unsound(fd, true);
  }
  void mark_sound() const {
    if (std::exchange(is_marked_unsound, false)) holders::set_unsound(fd, false);
  }
};

}  // namespace verbena::stream
