// The one list of what a library does around fork(). On a system without fork, nothing on it ever runs.
#pragma once

#include "base/lock_rank.hpp"

namespace verbena::os {

// `before` runs in the order of ranks, as locks are taken. The other two run in the opposite order.
struct ForkHandler {
  LockRank rank;  // Of the lock that it takes or renews.
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};

// `handler` must have static storage, since a child may lack parts of its heap at first. A rank has at most one.

void on_fork(const ForkHandler& handler);

}  // namespace verbena::os
