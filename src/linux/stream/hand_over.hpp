// Returns all of a process's connections to TCP at once, as for fork, exec or a sandbox, and keeps them there. All but
// the functions for fork need the lock.
#pragma once

#include "linux/stream/connection.hpp"

namespace verbena::stream {

void hand_over_all(
    Reason why, FunctionRef<bool(const Connection&)> is_wanted = [](const Connection&) { return true; });

// For good, and for sockets that are opened later too.
void keep_all_on_tcp(Reason why);
std::optional<Reason> why_all_stay_on_tcp();
// Hands every connection over, and lets none move before that time.
void suspend_moves(Reason why, os::Instant until);
std::optional<Reason> why_none_may_move();

// Registers the handlers that hand every connection over at a fork.
void watch_forks();
// Does the slow part of those handlers early, before the verbs library's own have stopped the device. Calls may nest.
void begin_fork();
void note_failed_fork();
void end_fork();

}  // namespace verbena::stream
