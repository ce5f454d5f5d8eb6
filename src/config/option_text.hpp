// Parsing the text of options and variables.
#pragma once

#include <algorithm>
#include <charconv>
#include <functional>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.hpp"

namespace verbena {

// False unless all of `text` is an integer that fits.
template <class T>
bool parse_number(std::string_view text, T& number, int base = 10) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc{} && end == text.end();
}

// What a flag or variable was set to.
struct OptionValue {
  const char* source;  // The name of that flag or variable, for errors.
  std::string_view text;

  bool is_one_of(std::initializer_list<std::string_view> words) const { return std::ranges::count(words, text) != 0; }

  Status require(bool is_valid, const char* expected) const {
    if (is_valid) return {};
    return Error{EINVAL, "{} is '{}', but must be {}", source, text, expected};
  }

  Status require_number(const char* expected) const {
    std::uint64_t number = 0;
    return require(parse_number(text, number), expected);
  }

  Status parse_count(auto& count, std::uint32_t most) const {
    if (parse_number(text, count) && count >= 1 && count <= most) return {};
    return Error{EINVAL, "{} is '{}', but must be a number from 1 to {}", source, text, most};
  }

  // The text split at commas.
  std::vector<std::string_view> items() const {
    std::vector<std::string_view> found;
    for (std::size_t start = 0; start <= text.size(); start += found.back().size() + 1)
      found.push_back(text.substr(start, text.find(',', start) - start));
    return found;
  }

  // Calls take(name, value) for each item of "name=value,name=value". Returns the first for which that is false.
  std::optional<std::string_view> first_refused_item(auto take) const {
    for (const std::string_view item : items()) {
      const std::size_t equals = item.find('=');
      if (equals == std::string_view::npos || !take(item.substr(0, equals), item.substr(equals + 1))) return item;
    }
    return std::nullopt;
  }
};

// The Levenshtein distance.
inline std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t changed = std::exchange(diagonal, row[j + 1]) + (letter == b[j] ? 0 : 1);
      row[j + 1] = std::min({changed, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

// The one of `words` that `typed` is most likely to have been meant as.
template <class WordOf = std::identity>
auto nearest_word(std::string_view typed, const auto& words, WordOf word_of = {}) {
  const auto distance = [&](const auto& each) { return edit_distance(typed, std::invoke(word_of, each)); };
  return std::invoke(word_of, *std::ranges::min_element(words, {}, distance));
}

}  // namespace verbena
