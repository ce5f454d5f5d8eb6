#pragma once

// Which processes hold a socket. A connection moves only while one of them uses it, for another would miss the ring's
// bytes. The kernel does not say, so the holders keep record locks on the socket itself: those need no name and no
// clearing up. A process loses its own locks when it closes any descriptor of the socket.
namespace verbena::stream::holders {

// Counts this process as a user.
void join(int fd);
// Counts it as a bystander instead, which promises to join before it touches the socket.
void stand_by(int fd);
bool has_bystander(int fd);

// For as long as this process has the connection on RDMA beside bystanders.
void set_claim(int fd, bool is_claimed);
bool is_claimed(int fd);
// For as long as the kernel's queues would mislead a bystander. This outlasts the process.
void set_unsound(int fd, bool is_unsound);
bool is_unsound(int fd);

// While a process has lost its locks for a moment, and may be anything.
void set_rejoining(int fd, bool is_rejoining);

// Counts a process that is about to get the socket, and may have no switch.
void promise(int fd);
// For that process, once it has joined; or for the giver, if nothing came of it. False if there was no promise.
bool withdraw_promise(int fd);
// From now on there may always be another user.
void lose_count(int fd);

// A forked child is a holder before it has its locks, so it is counted until it says that it has them all.
void expect_child();
void child_has_joined();
// As lose_count(), for all that this line of forks shares. It makes no system call.
void lose_count_of_children();

bool is_only_user(int fd);

}  // namespace verbena::stream::holders
