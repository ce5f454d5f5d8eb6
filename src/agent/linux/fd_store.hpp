// Keeps files open, in order, for as long as anyone holds one descriptor, the handle: they lie unread in the queue of a
// Unix socket.
#pragma once

#include <span>
#include <vector>

#include "base/result.hpp"
#include "os/fd.hpp"

namespace verbena::agent {

class FdStore {
 public:
  using Files = std::vector<os::Fd>;

  static Result<FdStore> create();
  // Takes over an earlier agent's store, and appends a copy of each batch that was added to it to `batches`.
  static Result<FdStore> reopen(os::Fd handle, std::vector<Files>& batches);

  Status add(std::span<const int> files) const;  // All or none.
  void empty() const;
  int handle() const { return handle_.get(); }

 private:
  FdStore(os::Fd handle, os::Fd write_end) : handle_(std::move(handle)), write_end_(std::move(write_end)) {}

  os::Fd handle_;
  os::Fd write_end_;  // The socket's other end, which is itself the first file in the queue.
};

}  // namespace verbena::agent
