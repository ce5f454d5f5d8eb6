#include "udp/counters.hpp"

namespace verbena::udp {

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

}  // namespace verbena::udp
