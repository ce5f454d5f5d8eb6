#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "base/result.hpp"

namespace verbena::fabric {

// What --limits narrows the device to. Each can only lower the device's own limit.
struct Limits {
  static constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

  std::uint32_t inline_data = kNone;
  std::uint32_t sge = kNone;
  std::uint32_t wr = kNone;  // In a send queue, a receive queue or an SRQ.
  std::uint32_t cqe = kNone;
  std::uint32_t mtu = 4096;
  std::uint64_t locked_memory = std::numeric_limits<std::uint64_t>::max();  // Bytes that a process may register.
  bool has_atomics = true;
};

Result<Limits> parse_limits(const char* source, std::string_view text);

}  // namespace verbena::fabric
