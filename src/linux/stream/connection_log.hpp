#pragma once

#include "base/result.hpp"
#include "linux/stream/reason.hpp"
#include "linux/stream/socket.hpp"
#include "linux/stream/tcp.hpp"

// The file in which a user finds what became of each connection: one JSON object a line.
namespace verbena::stream::connection_log {

struct Record {
  const char* event;
  const tcp::Endpoints& endpoints;
  std::uint32_t moves;
  const Traffic& traffic;
  Reason why;
};

// Before the program starts. It may later lose the right to open the file.
Status open(const char* path);
bool is_open();

// The rest needs the guard.

// If `fd` is the file's descriptor, exchanges it for another.
bool vacate(int fd);
void give_up_descriptor();
void write(const Record& record);

}  // namespace verbena::stream::connection_log
