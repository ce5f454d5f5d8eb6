#include "udp/instruments.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "base/option_text.hpp"
#include "os/fd.hpp"

namespace verbena::udp {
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

void Instruments::write_counters(const CounterValues& values) const {
  if (counters.empty()) return;
  const os::Fd file = os::Fd::open(counters.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  std::string line;
  for (const auto& [name, value] : values)
    line += (line.empty() ? "{\"" : ", \"") + std::string{name} + "\": " + std::to_string(value);
  line += "}\n";
  if (file) syscall(SYS_write, file.get(), line.data(), line.size());
}

}  // namespace verbena::udp
