#pragma once

#include <csignal>

// The kernel answers a buffer that is not mapped with EFAULT, as when a mapped file has been cut short. A copy to or
// from a ring faults instead. So from the first move on, SIGSEGV and SIGBUS come here first.
namespace verbena::sockets::fault_signals {

inline bool includes(int signal) { return signal == SIGSEGV || signal == SIGBUS; }

void begin_catching();
// The program's sigaction() for one of the two. It sees its own handlers, and those get every other fault.
int exchange(int signal, const struct sigaction* action, struct sigaction* before);

// The C library's sigaction().
int set_in_kernel(int signal, const struct sigaction* action, struct sigaction* before);

}  // namespace verbena::sockets::fault_signals
