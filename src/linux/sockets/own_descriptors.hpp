// Keeps Verbena's descriptors out of the way of a program that knows nothing of them. They lie at the top of the hard
// limit, and so above the soft one wherever that is lower. Lower layers place them through os/descriptor_keeper.hpp.
#pragma once

#include "base/immovable.hpp"

namespace verbena::sockets::own_descriptors {

bool contains(int fd);
// The first at or above `fd`, or -1.
int next(unsigned fd);
bool are_any_within_limit();

// Whether `count` more could be placed, in a program that has just been given the number `fd`.
bool have_room(int fd, int count);
// Whether such a program is about to run into them.
bool are_crowded_by(int fd);

// Surrounds a call of the program's that closes or overwrites numbers which it may not own, or changes their limit.
// Verbena opens nothing meanwhile.
class OpeningBarrier : Immovable {
 public:
  OpeningBarrier();
  ~OpeningBarrier();
};

void watch_forks();

}  // namespace verbena::sockets::own_descriptors
