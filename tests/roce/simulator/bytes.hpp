#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "wire/icrc.hpp"
#include "wire/roce_packet.hpp"

// Tests keep bytes in strings, which compare and print.
namespace verbena::test {

inline wire::Payload as_payload(std::string_view bytes) { return std::as_bytes(std::span{bytes}); }
inline std::string_view as_text(wire::Payload bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Bytes without a pattern, the same for the same arguments. At most 1 MiB.
inline std::string_view noise(std::size_t size, std::uint64_t which = 0) {
  constexpr std::size_t kMost = 1 << 20;
  static const std::vector<std::uint64_t> words = [] {
    std::vector<std::uint64_t> made(2 * kMost / sizeof(std::uint64_t));
    std::ranges::generate(made, std::mt19937_64{});
    return made;
  }();
  return as_text(std::as_bytes(std::span{words})).substr(which % kMost, size);
}

// Spaces mean nothing.
inline std::string from_hex(std::string text) {
  std::erase(text, ' ');
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) bytes += static_cast<char>(std::stoi(text.substr(at, 2), {}, 16));
  return bytes;
}

// What encode() does not write, which is only the ICRC, is 0xcc.
inline std::string encoded(const wire::Packet& packet, std::string_view payload = {}) {
  std::string bytes(packet_size(packet, payload.size()), '\xcc');
  std::ranges::copy(as_payload(payload), encode(packet, payload.size(), reinterpret_cast<std::byte*>(bytes.data())));
  return bytes;
}

inline std::string sealed(const wire::Envelope& envelope, std::uint16_t identification, std::string packet) {
  seal(envelope, identification, std::as_writable_bytes(std::span{packet}));
  return packet;
}

}  // namespace verbena::test
