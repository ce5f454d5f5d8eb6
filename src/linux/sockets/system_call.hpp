// What the wrapper of syscall() shares with the wrappers of the calls that it can stand for.
#pragma once

namespace verbena::sockets {

// They leave Verbena's own descriptors open.
int close(int fd);
int close_range(unsigned first, unsigned last, int flags);

void before_seccomp(unsigned long operation, unsigned long flags, unsigned long filter);
void before_prctl(int option, unsigned long second, unsigned long third);
void before_unshare(unsigned long flags);
void before_clone(unsigned long flags);

}  // namespace verbena::sockets
