#pragma once

#include <span>
#include <vector>

#include "base/result.hpp"
#include "os/fd.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::agent {

// Keeps files open, in order, for as long as anyone holds one descriptor: they lie unread in a Unix socket's queue.
class FdStore {
 public:
  using Files = std::vector<os::Fd>;

  static Result<FdStore> create();
  // Takes up the keeper of an earlier agent's vault, and appends a copy of each deposit to `deposits`.
  static Result<FdStore> reopen(os::Fd handle, std::vector<Files>& batches);

  Status add(std::span<const int> files) const;  // All or none.
  void empty() const;
  int handle() const { return handle_.get(); }

 private:
  FdStore(os::Fd handle, os::Fd write_end) : handle_(std::move(handle)), write_end_(std::move(write_end)) {}

  os::Fd handle_;
  os::Fd write_end_;  // The other end, which is the first thing in the queue.
};

}  // namespace verbena::agent
