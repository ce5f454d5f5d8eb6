#pragma once

#include "stream/transfer.hpp"

// sendfile() and splice() with a connection at one end. A ring is no file, so its bytes are copied.
namespace verbena::sockets {

ssize_t send_file(int to, int from, off_t* offset, std::size_t count, stream::PlainCall plain,
                  stream::FunctionRef<ssize_t(std::size_t)> send_in_kernel);

ssize_t splice(int from, int to, std::size_t count, bool pipe_may_block, stream::PlainCall plain);

}  // namespace verbena::sockets
