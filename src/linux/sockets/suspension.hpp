#pragma once

#include "base/function_ref.hpp"
#include "linux/stream/reason.hpp"

// The switch getting out of the program's way. None of these is called with the guard, and each keeps errno.
namespace verbena::sockets {

// Returns every connection to TCP, closes the device and ends Verbena's threads. Moves begin again some seconds later,
// if nothing stands in their way then.
void suspend(stream::Reason why);

// Withdraws for good, and from then on passes every call on and makes no system call of its own.
void turn_off(stream::Reason why);
// Before such a process copies a descriptor or starts another. It can no longer count the holders of its sockets.
void note_uncounted_holder();

// Before the program overwrites the number. False if it stays Verbena's, as when the program uses the verbs itself.
bool vacate(int fd);

// Makes a call of the program's that opens a descriptor, and returns its number or -1. Verbena's own descriptors are
// never what makes it fail.
int open_for_program(FunctionRef<int()> call);

void reset_suspension_in_child();

}  // namespace verbena::sockets
