#pragma once

// close() and close_range() as the program gets them. They leave Verbena's own descriptors open.
namespace verbena::sockets {

int close(int fd);
int close_range(unsigned first, unsigned last, int flags);

}  // namespace verbena::sockets
