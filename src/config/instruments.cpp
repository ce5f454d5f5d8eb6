#include "config/instruments.hpp"

#include <cstdlib>

#include "config/option_text.hpp"

namespace verbena::config {
namespace {

bool apply(Instruments& instruments, std::string_view name, std::string_view value) {
  if (name == "receive-buffer") return parse_number(value, instruments.receive_buffer);
  if (name == "counters") instruments.counters = value;
  if (name == "offload") instruments.offload = value == "1";
  return name == "offload" ? value == "0" || value == "1" : name == "counters";
}

}  // namespace

Result<Instruments> Instruments::from_environment() {
  Instruments instruments;
  const char* text = secure_getenv(kInstrumentsVariable);
  if (text == nullptr || *text == '\0') return instruments;
  const auto refused = first_refused_item(
      text, [&](std::string_view name, std::string_view value) { return apply(instruments, name, value); });
  if (!refused) return instruments;
  return Error{EINVAL, "{} has '{}', but takes counters=FILE, receive-buffer=BYTES and offload=0", kInstrumentsVariable,
               *refused};
}

}  // namespace verbena::config
