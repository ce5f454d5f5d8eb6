#pragma once

// Which processes hold a socket. A connection moves only while one does, for another would miss the ring's bytes.
// The kernel does not say, so the holders keep record locks on the socket itself: those need no name and no clearing
// up.
namespace verbena::stream::holders {

// Counts this process until it closes a descriptor of the socket, any one, or ends.
void join(int fd);
// Brackets the closing of a descriptor while another stays open, and is given the one that stays.
void before_closing_twin(int fd);
void after_closing_twin(int fd);

// Counts a process that is about to get the socket, and may have no switch.
void promise(int fd);
// For that process, once it has joined; or for the giver, if nothing came of it. False if there was no promise.
bool withdraw_promise(int fd);
// From now on there may always be another holder.
void lose_count(int fd);

// A forked child is a holder before it has joined, so it is counted until it says that it has joined all.
void expect_child();
void child_has_joined();

bool is_only_holder(int fd);

}  // namespace verbena::stream::holders
