#pragma once

#include "linux/stream/connection.hpp"

// The one way back to TCP, for whatever is to have the socket next. Afterwards the kernel holds every unread byte, so
// an heir needs nothing from this process. These need the guard, but for those of fork.
namespace verbena::stream {

void hand_over_all(Reason why, FunctionRef<bool(const Connection&)> is_wanted);
void hand_over_all(Reason why);

// From now on every new socket stays on TCP too.
void keep_all_on_tcp(Reason why);
std::optional<Reason> why_all_stay_on_tcp();
// Hands every connection over, and lets none move before that time.
void suspend_moves(Reason why, os::Instant until);
std::optional<Reason> why_none_may_move();

// Registers the handlers that hand every connection over at a fork.
void watch_forks();
// Does their slow part early, before the handlers of the verbs have stopped the device. Calls may nest.
void begin_fork();
void note_failed_fork();
void end_fork();

}  // namespace verbena::stream
