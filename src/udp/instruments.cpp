#include "udp/instruments.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>

#include "os/fd.hpp"

namespace verbena::udp {
namespace {

template <class T>
bool parse_number(std::string_view text, T& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end();
}

// 0, or 0.DIGITS. Reading a double would load libm into every program.
bool parse_share(std::string_view text, double& share) {
  std::uint32_t digits = 0;
  if (text != "0" && (!text.starts_with("0.") || !parse_number(text.substr(2), digits))) return false;
  share = digits;
  for (std::size_t place = 2; place < text.size(); ++place) share /= 10;
  return true;
}

bool apply(Instruments& instruments, std::string_view name, std::string_view value) {
  if (name == "loss") return parse_share(value, instruments.loss);
  if (name == "seed") return parse_number(value, instruments.seed);
  if (name == "receive-buffer") return parse_number(value, instruments.receive_buffer);
  if (name == "tap") instruments.tap = value;
  if (name == "counters") instruments.counters = value;
  if (name == "offload") instruments.offload = value == "1";
  return name == "offload" ? value == "0" || value == "1" : name == "tap" || name == "counters";
}

}  // namespace

Result<Instruments> Instruments::from_environment() {
  Instruments instruments;
  const char* text = secure_getenv(kInstrumentsVariable);
  for (std::string_view rest = text != nullptr ? text : ""; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos || !apply(instruments, item.substr(0, equals), item.substr(equals + 1))) {
      return Error{EINVAL,
                   "{} has '{}'; it takes loss=SHARE, seed=N, tap=FILE, counters=FILE, receive-buffer=BYTES "
                   "and offload=0",
                   kInstrumentsVariable, item};
    }
  }
  return instruments;
}

void Instruments::write_counters(const CounterValues& values) const {
  if (counters.empty()) return;
  const os::Fd file{open(counters.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)};
  std::string line;
  for (const auto& [name, value] : values)
    line += (line.empty() ? "{\"" : ", \"") + std::string{name} + "\": " + std::to_string(value);
  line += "}\n";
  if (file) syscall(SYS_write, file.get(), line.data(), line.size());
}

}  // namespace verbena::udp
