#include "udp/counters.hpp"

namespace verbena::udp {

CounterValues Counters::values() const {
#define VERBENA_ENTRY(name) {#name, (*this)[Counter::name]},
  return {VERBENA_COUNTERS(VERBENA_ENTRY)};
#undef VERBENA_ENTRY
}

}  // namespace verbena::udp
