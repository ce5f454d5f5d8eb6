#include "check/contents.hpp"

#include <algorithm>
#include <bit>

#define VERBENA_UNSANITIZED __attribute__((no_sanitize("address", "thread")))

namespace verbena::check {
namespace {

// NOLINTNEXTLINE(modernize-use-using): only a typedef can lower the alignment in every compiler.
typedef std::uint64_t __attribute__((aligned(1), may_alias)) Word;

// Each aligned word of a poisoned buffer holds this. It is not text, a valid pointer or a plausible length.
constexpr std::uint64_t kPoison = 0xbadd'f00d'badd'f00d;
// A shorter run of poison bytes is more likely the program's own data, matching by chance.
constexpr std::uint64_t kShortestRun = 3;

constexpr std::uint8_t poison_at(std::uint64_t address) {
  static_assert(std::endian::native == std::endian::little);
  return static_cast<std::uint8_t>(kPoison >> address % 8 * 8);
}

constexpr bool starts_word(std::uint64_t address, std::uint64_t end) { return address % 8 == 0 && end - address >= 8; }

VERBENA_UNSANITIZED std::uint64_t end_of_poison(std::uint64_t address, std::uint64_t end) {
  while (address < end) {
    if (starts_word(address, end) && *reinterpret_cast<const Word*>(address) == kPoison) {
      address += 8;
    } else if (*reinterpret_cast<const std::uint8_t*>(address) == poison_at(address)) {
      ++address;
    } else {
      break;
    }
  }
  return address;
}

// Volatile, so that the compiler does not turn it into a call of memcpy, which sanitizers intercept.
VERBENA_UNSANITIZED void overwrite(std::uint64_t address, std::uint64_t end, const std::byte* from) {
  for (; end - address >= 8; address += 8, from += 8)
    *reinterpret_cast<volatile Word*>(address) = *reinterpret_cast<const Word*>(from);
  for (; address < end; ++address, ++from) *reinterpret_cast<volatile std::byte*>(address) = *from;
}

}  // namespace

// Each step is one-to-one, so a change within one word always shows.
VERBENA_UNSANITIZED std::uint64_t digest_of(os::AddressRange range, std::uint64_t seed) {
  const auto mix = [](std::uint64_t sum, std::uint64_t word) {
    return std::rotl(sum ^ word, 29) * 0x9e37'79b9'7f4a'7c15;
  };
  std::uint64_t address = range.begin;
  for (; range.end - address >= 8; address += 8) seed = mix(seed, *reinterpret_cast<const Word*>(address));
  for (; address < range.end; ++address) seed = mix(seed, *reinterpret_cast<const std::uint8_t*>(address));
  return seed;
}

VERBENA_UNSANITIZED std::optional<std::uint64_t> first_change(os::AddressRange range, const std::byte* saved) {
  std::uint64_t address = range.begin;
  for (; range.end - address >= 8; address += 8, saved += 8) {
    if (*reinterpret_cast<const Word*>(address) != *reinterpret_cast<const Word*>(saved)) break;
  }
  for (; address < range.end; ++address, ++saved) {
    if (*reinterpret_cast<const std::byte*>(address) != *saved) return address;
  }
  return std::nullopt;
}

VERBENA_UNSANITIZED void fill_with_poison(os::AddressRange range) {
  for (std::uint64_t address = range.begin; address < range.end;) {
    if (starts_word(address, range.end)) {
      *reinterpret_cast<Word*>(address) = kPoison;
      address += 8;
    } else {
      *reinterpret_cast<std::uint8_t*>(address) = poison_at(address);
      ++address;
    }
  }
}

std::optional<std::uint64_t> first_without_poison(os::AddressRange range) {
  const std::uint64_t end = end_of_poison(range.begin, range.end);
  return end < range.end ? std::optional{end} : std::nullopt;
}

void replace_poison(os::AddressRange range, const std::byte* saved) {
  for (std::uint64_t begin = range.begin; begin < range.end;) {
    const std::uint64_t end = end_of_poison(begin, range.end);
    if (end - begin >= std::min(kShortestRun, range.size())) overwrite(begin, end, saved + (begin - range.begin));
    begin = end + 1;
  }
}

}  // namespace verbena::check
