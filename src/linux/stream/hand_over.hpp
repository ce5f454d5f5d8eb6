#pragma once

#include "base/function_ref.hpp"
#include "linux/stream/connection.hpp"

// The one way back to TCP, for whatever is to have the socket next. Afterwards the kernel holds every unread byte, so
// an heir needs nothing from this process. These need the guard, but for those of fork.
namespace verbena::stream {

using Selection = FunctionRef<bool(const Connection&)>;

// The connection may move again, after more traffic. Forked children can read on even if the peer has died.
void hand_over(Connection& connection, Reason why);
void hand_over_all(Selection is_wanted, Reason why);
// The same, for a reader that sees only the kernel; and that for good.
void return_to_kernel(Connection& connection, Reason why);
void pin(Connection& connection, Reason why);
// Before the last descriptor is closed.
void close_stream(Connection& connection);

// For a process that may have no switch, and until then for nobody. take_back() is for when it did not get the socket.
void give_away(Connection& connection, Reason why);
void take_back(Connection& connection);
// The receiving side of that.
void inherit(Connection& connection);

// From now on every new socket stays on TCP too.
void pin_all(Reason why);
std::optional<Reason> why_all_are_pinned();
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
