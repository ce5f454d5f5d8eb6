#pragma once

#include <sys/socket.h>

#include "base/function_ref.hpp"
#include "linux/stream/connection.hpp"
#include "linux/stream/sharing.hpp"

// Following descriptors through the calls that make, copy, change and close them. Each takes the guard if it has to,
// keeps errno, and passes on a result of -1. `Call` makes the C library's own call.
namespace verbena::stream {

using Call = FunctionRef<int()>;

// Runs `body` with the guard, if `fd` is a connection.
template <class Body>
void with_connection(int fd, Body body) {
  if (Connection::find(fd) == nullptr) return;
  const Guard guard;
  Connection* connection = Connection::from(Table::at(fd));
  if (connection == nullptr) return;
  begin_to_use(*connection);
  body(*connection);
}

// False if there is no memory for it, or the number is too high. The socket is then the kernel's alone.
bool follow_new_socket(int fd);
void follow_listen(int fd);
bool follow_accepted(int fd);
int connect(int fd, const sockaddr* peer, socklen_t length, Call call);
// One that has come from another process. It need not be a socket.
void follow_inherited(int fd, bool is_at_load);

// `target` is the descriptor that the call replaces, or -1.
int duplicate(int fd, int target, Call call);
int close(int fd, Call call);
// For a descriptor that the caller is about to close by other means.
void forget(int fd);

int shut_down(int fd, int how, Call call);
int set_option(int fd, int level, int name, Call call);
int get_option(int fd, int level, int name, void* value, const socklen_t* length, Call call);
// fcntl().
int control(int fd, int command, void* argument, Call call);
// For F_SETFL and its like. `wants_signals` if it turns O_ASYNC on.
int set_status(int fd, bool wants_signals, Call call);
// FIONREAD.
int count_unread(int fd, int* count, Call call);
// Keeps the connection on TCP, if that is what `fd` is.
void pin(int fd, Reason why);

}  // namespace verbena::stream
