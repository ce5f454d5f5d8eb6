// Two pinned processes, joined by a socket.
#pragma once

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "measuring.hpp"

namespace verbena::bench {

// Forks. The second process never leaves the scope of this object.
class ProcessPair {
 public:
  ProcessPair() {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "socketpair");
    child_ = fork();
    require(child_ >= 0, "fork");
    if (!is_first()) prctl(PR_SET_PDEATHSIG, SIGKILL);
    socket_ = ends[is_first() ? 0 : 1];
    close(ends[is_first() ? 1 : 0]);
    pin_to_processor(is_first() ? 0 : 1);
  }
  // Waits until both are done.
  ~ProcessPair() {
    meet();
    if (!is_first()) std::_Exit(0);
    waitpid(child_, nullptr, 0);
  }
  ProcessPair(const ProcessPair&) = delete;
  ProcessPair& operator=(const ProcessPair&) = delete;

  bool is_first() const { return child_ != 0; }
  template <class T>
  T exchange(T own) const {
    T other{};
    require(write(socket_, &own, sizeof own) > 0 && read(socket_, &other, sizeof other) > 0, "the other process");
    return other;
  }
  void meet() const { exchange(0); }

 private:
  int child_ = 0;
  int socket_ = -1;
};

}  // namespace verbena::bench
