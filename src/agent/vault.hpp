#pragma once

#include <span>
#include <vector>

#include "base/result.hpp"
#include "os/fd.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::agent {

// Keeps files open, in order, for as long as anyone holds one descriptor: they lie unread in a Unix socket's queue.
class Vault {
 public:
  using Files = std::vector<os::Fd>;

  static Result<Vault> create();
  // Takes up the keeper of an earlier agent's vault, and appends a copy of each deposit to `deposits`.
  static Result<Vault> reopen(os::Fd keeper, std::vector<Files>& deposits);

  Status deposit(std::span<const int> files) const;  // All or none.
  void empty() const;
  int keeper() const { return keeper_.get(); }

 private:
  Vault(os::Fd keeper, os::Fd inlet) : keeper_(std::move(keeper)), inlet_(std::move(inlet)) {}

  os::Fd keeper_;
  os::Fd inlet_;  // The other end, which is the first thing in the queue.
};

}  // namespace verbena::agent
