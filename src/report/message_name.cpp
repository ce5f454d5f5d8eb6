#include "report/message_name.hpp"

#include <algorithm>

#include "os/process.hpp"

namespace verbena {

bool MessageName::is_muted() const {
  for (std::string_view rest = os::environment(kMuteVariable); !rest.empty();) {
    const std::size_t comma = std::min(rest.find(','), rest.size());
    const std::string_view item = bare_name(rest.substr(0, comma));
    const std::size_t colon = item.find(':');
    const bool has_qualifier = colon == item.npos || (qualifier_ != nullptr && item.substr(colon + 1) == qualifier_);
    if (item.substr(0, colon) == name_ && has_qualifier) return true;
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
  return false;
}

std::string_view bare_name(std::string_view item) {
  constexpr std::string_view kAround = " \t\r\n[]";
  item.remove_prefix(std::min(item.find_first_not_of(kAround), item.size()));
  return item.substr(0, item.find_last_not_of(kAround) + 1);
}

}  // namespace verbena
