// A set of small numbers that threads and processes change without a lock. All zeros is the empty set.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace verbena {

template <std::uint32_t Size>
class AtomicSet {
 public:
  void insert(std::uint32_t number) { words_[number / 64].fetch_or(bit(number)); }
  void erase(std::uint32_t number) { words_[number / 64].fetch_and(~bit(number)); }
  bool contains(std::uint32_t number) const { return (words_[number / 64].load() & bit(number)) != 0; }

  bool empty() const {
    std::uint64_t any = 0;
    for (const auto& word : words_) any |= word.load();
    return any == 0;
  }

  // The smallest number at or above `first` that is not in the set, or Size if there is none.
  std::uint32_t next_absent(std::uint32_t first) const {
    for (std::uint32_t word = first / 64; word < words_.size(); ++word) {
      const std::uint64_t skipped = word == first / 64 ? bit(first) - 1 : 0;
      const auto taken = static_cast<std::uint32_t>(std::countr_one(words_[word].load() | skipped));
      if (taken != 64) return std::min(word * 64 + taken, Size);
    }
    return Size;
  }

  void for_each(auto&& visit) const {
    for (std::uint32_t word = 0; word < words_.size(); ++word) visit_bits(word, words_[word].load(), visit);
  }

  // Removes each member and calls `visit` with it.
  void take_each(auto&& visit) {
    for (std::uint32_t word = 0; word < words_.size(); ++word) take_each_of_word(word, visit);
  }
  // The same for the 64 numbers from `64 * word` on.
  void take_each_of_word(std::uint32_t word, auto&& visit) {
    if (words_[word].load() != 0) visit_bits(word, words_[word].exchange(0), visit);
  }

 private:
  static constexpr std::uint64_t bit(std::uint32_t number) { return std::uint64_t{1} << (number % 64); }
  static void visit_bits(std::uint32_t word, std::uint64_t bits, auto& visit) {
    for (; bits != 0; bits &= bits - 1) visit(word * 64 + static_cast<std::uint32_t>(std::countr_zero(bits)));
  }

  std::array<std::atomic<std::uint64_t>, (Size + 63) / 64> words_;
};

}  // namespace verbena
