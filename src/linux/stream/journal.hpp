#pragma once

#include <cstdint>

#include "base/result.hpp"

namespace verbena::stream {
struct Connection;
}

// The file in which a user finds what became of each connection: one JSON object a line.
namespace verbena::stream::journal {

enum class Event : std::uint8_t { moved, returned, closed };

// Before the program starts. It may later lose the right to open the file.
Status open(const char* path);
bool is_open();

// The rest needs the guard.

// If `fd` is the file's descriptor, exchanges it for another.
bool vacate(int fd);
void give_up_descriptor();
void note(Event event, Connection& connection);

}  // namespace verbena::stream::journal
