// The file of --sockets-log, which says what became of each connection: one JSON object a line.
#pragma once

#include "base/result.hpp"
#include "linux/stream/reason.hpp"
#include "linux/stream/socket.hpp"
#include "linux/stream/tcp.hpp"

namespace verbena::stream::connection_log {

struct Record {
  const char* event;
  const tcp::Endpoints& endpoints;
  std::uint32_t moves;
  const Traffic& traffic;
  Reason why;
};

// Called before the program starts, since that may later lose the right to open the file.
Status open(const char* path);
bool is_open();

// The rest needs the lock.

// If `fd` is the file's descriptor, moves the file to another number and returns true.
bool vacate(int fd);
void give_up_descriptor();
void write(const Record& record);

}  // namespace verbena::stream::connection_log
