// Passes connections to other programs and takes them from others: by exec, by spawning, and by SCM_RIGHTS.
#pragma once

#include "linux/stream/descriptors.hpp"
#include "linux/stream/transfer.hpp"

namespace verbena::sockets {

// `call` returns only on failure.
int exec(stream::Call call);
// `call` starts a program that gets every descriptor but those that close on exec, and returns whether it has.
void spawn(FunctionRef<bool()> call);
// Logs every connection as closed, and returns it to TCP.
void before_process_ends();
// For a process that may from now on use any socket by calls that the switch does not see.
void keep_all_on_tcp(stream::Reason why);

// For messages on any other socket, which may carry descriptors.
bool carries_connection(const msghdr& message);
ssize_t send_with_rights(const msghdr* message, stream::PlainCall plain);
void inherit_rights(const msghdr& message);

}  // namespace verbena::sockets
