#pragma once

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

// Reading the values of options and variables.
namespace verbena {

// All of `text`, as an integer.
template <class T>
bool parse_number(std::string_view text, T& number, int base = 10) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc{} && end == text.end();
}

// Calls take(name, value) for each item of "name=value,name=value". Returns the first that it refuses.
std::optional<std::string_view> first_refused_item(std::string_view list, auto take) {
  for (std::size_t start = 0, end = 0; start <= list.size(); start = end + 1) {
    end = std::min(list.find(',', start), list.size());
    const std::string_view item = list.substr(start, end - start);
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos || !take(item.substr(0, equals), item.substr(equals + 1))) return item;
  }
  return std::nullopt;
}

// How many characters must be added, dropped or changed to make one word of the other.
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
auto nearest_word(std::string_view typed, const auto& words) {
  return *std::ranges::min_element(words, {}, [typed](std::string_view word) { return edit_distance(typed, word); });
}

}  // namespace verbena
