#include "shm/wire_counters.hpp"

#include "report/json_line.hpp"
#include "report/report_output.hpp"

namespace verbena::shm {

Counters::Copy Counters::copy() const {
  Copy copied;
  for (std::size_t i = 0; i < copied.size(); ++i) copied[i] = values_[i].load();
  return copied;
}

CounterValues Counters::named(const Copy& copy) {
#define VERBENA_ENTRY(name) {#name, copy[static_cast<std::size_t>(Counter::name)]},
  return {VERBENA_COUNTERS(VERBENA_ENTRY)};
#undef VERBENA_ENTRY
}

void write_counters(const std::string& path, const CounterValues& values) {
  if (path.empty()) return;
  JsonLine line{" "};
  for (const auto& [name, value] : values) line.add(name, value);
  append_to_file(path.c_str(), line.text());
}

}  // namespace verbena::shm
