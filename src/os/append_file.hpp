// A file that several processes append to at once.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>

#include "os/fd.hpp"

namespace verbena::os {

// The first process to open it writes `header`. A new file is for this user only. Empty, with errno set, on failure.
Fd open_for_appending(const char* path, std::span<const std::byte> header);

// Appends up to four pieces in one write, so that the records of two processes never mix. Not a cancellation point.
void append(const Fd& file, std::initializer_list<std::span<const std::byte>> pieces);

}  // namespace verbena::os
