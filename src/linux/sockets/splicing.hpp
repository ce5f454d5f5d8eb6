#pragma once

#include "linux/stream/transfer.hpp"

// sendfile() and splice() with a connection at one end. A ring is no file, so its bytes are copied.
namespace verbena::sockets {

// Makes the program's call, with this destination and count.
using KernelCopy = FunctionRef<ssize_t(int, std::size_t)>;

ssize_t send_file(int to, int from, off_t* offset, std::size_t count, KernelCopy in_kernel);
ssize_t splice(int from, int to, std::size_t count, bool pipe_may_block, KernelCopy in_kernel);

}  // namespace verbena::sockets
