// Stops one thread of a child just as it enters a system call, so that a test can put something into that gap.
#pragma once

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

#include "sockets/socket.hpp"

namespace verbena::test {

class HeldCall {
 public:
  explicit HeldCall(pid_t thread) : thread_(thread) {
    is_traced_ = trace(PTRACE_SEIZE, 0, PTRACE_O_TRACESYSGOOD) == 0;
    if (!is_traced_) return;
    checked(trace(PTRACE_INTERRUPT));
    await_stop();
  }
  ~HeldCall() { trace(PTRACE_DETACH); }
  HeldCall(const HeldCall&) = delete;
  HeldCall& operator=(const HeldCall&) = delete;

  bool is_allowed() const { return is_traced_; }

  // Lets the thread run until it makes that call on `fd`.
  void run_until(long number, int fd) const {
    for (int signal = 0;;) {
      checked(trace(PTRACE_SYSCALL, 0, signal));
      signal = await_stop();
      __ptrace_syscall_info call{};
      checked(trace(PTRACE_GET_SYSCALL_INFO, sizeof call, reinterpret_cast<long>(&call)));
      if (call.op == PTRACE_SYSCALL_INFO_ENTRY && static_cast<long>(call.entry.nr) == number &&
          static_cast<int>(call.entry.args[0]) == fd) {
        return;
      }
    }
  }

 private:
  long trace(__ptrace_request request, long address = 0, long data = 0) const {
    return ptrace(request, thread_, address, data);
  }

  // The signal that the thread is owed, if that is what has stopped it.
  int await_stop() const {
    int status = 0;
    checked(waitpid(thread_, &status, __WALL));
    if (!WIFSTOPPED(status)) give_up("the thread ended before it made the call");
    return (WSTOPSIG(status) & ~0x80) == SIGTRAP ? 0 : WSTOPSIG(status);
  }

  pid_t thread_;
  bool is_traced_ = false;
};

}  // namespace verbena::test
