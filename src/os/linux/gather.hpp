// Turns a few spans of bytes into the list that writev and sendmsg take.
#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

namespace verbena::os {

inline std::array<iovec, 4> gather(std::initializer_list<std::span<const std::byte>> pieces) {
  std::array<iovec, 4> list{};
  for (std::size_t i = 0; const auto piece : pieces)
    list.at(i++) = {const_cast<std::byte*>(piece.data()), piece.size()};
  return list;
}

}  // namespace verbena::os
