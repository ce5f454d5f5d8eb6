// The device's limits, besides the table sizes in shm/records.hpp. Counts of objects are for each process.
#pragma once

#include <cstdint>

#include "shm/records.hpp"

namespace verbena::device {

inline constexpr std::uint32_t kMaxQpWr = 32768;
inline constexpr std::uint32_t kMaxSge = 32;
inline constexpr std::uint32_t kMinInlineData = 16;  // Granted unasked: programs rely on every adapter doing so.
inline constexpr std::uint32_t kMaxInlineData = 1024;
inline constexpr std::uint32_t kMaxMessageSize = 1U << 31;

inline constexpr std::uint32_t kMaxCqe = (1U << 22) - 1;
inline constexpr std::uint32_t kMaxCompletionVectors = 1024;  // They have no effect.

inline constexpr std::uint32_t kMaxMw = 65536;
inline constexpr std::uint32_t kMaxMr = shm::kMaxKeys - kMaxMw;
inline constexpr std::uint32_t kMaxPd = 65536;
inline constexpr std::uint32_t kMaxAh = 1U << 18;

inline constexpr std::uint32_t kMaxMulticastGroups = 1024;
inline constexpr std::uint32_t kMaxQpsInGroup = 256;
inline constexpr std::uint32_t kMulticastQpNumber = 0xff'ffff;
inline constexpr std::uint16_t kFirstMulticastLid = 0xc000;

inline constexpr std::uint32_t kGrhSize = 40;

}  // namespace verbena::device
