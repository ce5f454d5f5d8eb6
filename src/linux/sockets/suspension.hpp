// How the switch gets out of the program's way, for a while or for good. Call these without the lock; each keeps errno.
#pragma once

#include "base/function_ref.hpp"
#include "linux/stream/reason.hpp"

namespace verbena::sockets {

// Returns every connection to TCP, closes the device and ends Verbena's threads. Moves begin again some seconds later,
// if nothing stands in their way then.
void suspend(stream::Reason why);

// Suspends for good, and from then on passes every call on and makes no system call of its own.
void turn_off(stream::Reason why);
// Before a process duplicates a descriptor or starts a child. With the switch off, it cannot count that holder.
void note_uncounted_holder();

// Before the program overwrites the number. False if it stays Verbena's, as when the program uses the verbs itself.
bool vacate(int fd);

// Makes a call of the program's that opens a descriptor, and returns its number or -1. If Verbena's descriptors are in
// the way, the switch is suspended and the call made again.
int open_for_program(FunctionRef<int()> call);

void reset_suspension_in_child();

}  // namespace verbena::sockets
