// Blocks signals in this thread for a while. A thread or process started meanwhile inherits that.
#pragma once

#include <csignal>
#include <initializer_list>

#include "base/immovable.hpp"

namespace verbena::os {

class SignalsBlocked : Immovable {
 public:
  enum class Kind : bool {
    all,
    // All but those that an instruction raises (a seccomp trap, a single step): blocked, those end the process.
    asynchronous
  };

  explicit SignalsBlocked(Kind kind) {
    sigset_t signals;
    sigfillset(&signals);
    if (kind == Kind::asynchronous) {
      for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS}) sigdelset(&signals, signal);
    }
    pthread_sigmask(SIG_BLOCK, &signals, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace verbena::os
