// Writes a JSON object as one line. It is all the JSON that the libraries need, and brings no library into a program.
#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>

namespace verbena {

class JsonLine {
 public:
  // `gap` follows each comma and colon.
  explicit JsonLine(const char* gap = "") : gap_(gap) {}

  // `value` is an integer, a string or a span of strings.
  JsonLine& add(std::string_view name, const auto& value) {
    separate('{');
    put(name);
    (text_ += ':') += gap_;
    put(value);
    return *this;
  }

  std::string text() const { return text_ + "}\n"; }

 private:
  void separate(char opener) {
    if (text_.back() != opener) (text_ += ',') += gap_;
  }

  void put(std::integral auto number) { text_ += std::to_string(number); }

  // Bytes beyond ASCII are escaped too, since a file's name need not be UTF-8.
  void put(std::string_view string) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    text_ += '"';
    for (const unsigned char byte : string) {
      if (byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\') {
        text_ += static_cast<char>(byte);
      } else {
        text_ += {'\\', 'u', '0', '0', kDigits[byte / 16], kDigits[byte % 16]};
      }
    }
    text_ += '"';
  }

  void put(std::span<const std::string> strings) {
    text_ += '[';
    for (const std::string& string : strings) {
      separate('[');
      put(string);
    }
    text_ += ']';
  }

  const char* gap_;
  std::string text_ = "{";
};

}  // namespace verbena
