#pragma once

// In the kernel, a read or a write that is waiting goes on when another thread closes its descriptor, and keeps the
// socket open. Here it gets a duplicate to stand in for that descriptor.
namespace verbena::stream::stand_ins {

// With the guard, before the program closes `fd`.
void provide_for(int fd);
// When this thread's call ends, or a signal interrupts it. Without the guard.
void close_own();
// In a forked child, with the guard.
void close_all();

}  // namespace verbena::stream::stand_ins
