#pragma once

// What the switch does before the calls of confining_calls.cpp, for when they come through syscall().
namespace verbena::sockets {

void before_seccomp(unsigned long operation, unsigned long flags, unsigned long filter);
void before_prctl(int option, unsigned long second, unsigned long third);
void before_unshare(unsigned long flags);
void before_clone(unsigned long flags);

}  // namespace verbena::sockets
