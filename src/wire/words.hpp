// Reads and writes packet headers as big-endian words, which is quicker than field by field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/byte_order.hpp"

namespace verbena::wire {

class WordWriter {
 public:
  explicit WordWriter(std::byte* to) : at_(to) {}

  template <class Word>
  void raw(Word word) {
    std::memcpy(at_, &word, sizeof word);
    at_ += sizeof word;
  }
  void word(std::uint32_t value) { raw(big_endian32(value)); }
  void double_word(std::uint64_t value) { raw(big_endian64(value)); }
  std::byte* position() const { return at_; }

 private:
  std::byte* at_;
};

class WordReader {
 public:
  explicit WordReader(const std::byte* from) : at_(from) {}

  template <class Word>
  Word raw() {
    Word word;
    std::memcpy(&word, at_, sizeof word);
    at_ += sizeof word;
    return word;
  }
  std::uint32_t word() { return big_endian32(raw<std::uint32_t>()); }
  std::uint64_t double_word() { return big_endian64(raw<std::uint64_t>()); }

 private:
  const std::byte* at_;
};

}  // namespace verbena::wire
