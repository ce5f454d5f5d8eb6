// Follows the program's descriptors through the calls that create, duplicate, change and close them. Each function
// takes the lock if it needs it. `Call` makes the C library's own call, whose result and errno are passed on.
#pragma once

#include "linux/stream/connection.hpp"

namespace verbena::stream {

using Call = FunctionRef<int()>;

// Turns a negative errno value into -1 with errno set, and passes on a count.
template <class Number>
Number libc_result(Number result) {
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}

// Runs `body` with the lock, if `fd` is a connection.
template <class Body>
void with_connection(int fd, Body body) {
  if (Connection::find(fd) == nullptr) return;
  const GlobalLock lock;
  if (Connection* connection = Connection::use(fd)) body(*connection);
}

// False if there is no memory for it, or the number is too high. The socket is then the kernel's alone.
bool follow_new_socket(int fd);
void follow_listen(int fd);
bool follow_accepted(int fd);
int connect(int fd, const sockaddr* peer, socklen_t length, Call call);
// For a descriptor that has come from another process. It need not be a socket.
void follow_inherited(int fd, bool is_at_load);

// `target` is the descriptor that the call replaces, or -1.
int duplicate(int fd, int target, Call call);
int close(int fd, Call call);
// For a descriptor that the caller is about to close by other means.
void forget(int fd);

// In the kernel, a blocked read or write goes on when another thread closes its descriptor, and keeps the socket open.
// Here the call is given a duplicate to hold. This closes it, when the call ends or a signal interrupts it.
void close_held_fd();
void close_held_fds_in_child();  // With the lock.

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
void keep_on_tcp(int fd, Reason why);

}  // namespace verbena::stream
