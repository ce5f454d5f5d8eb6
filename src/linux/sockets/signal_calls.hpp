// The kernel answers a bad buffer with EFAULT, as when a mapped file has been truncated, but a copy to or from a ring
// faults instead. So from the first move on, the switch gets SIGSEGV and SIGBUS before the program does.
#pragma once

namespace verbena::sockets {

void begin_catching_faults();

}  // namespace verbena::sockets
