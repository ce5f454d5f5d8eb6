#include "udp/counters.hpp"

namespace verbena::udp {

std::string Counters::json() const {
  std::string text;
#define VERBENA_MEMBER(name) text += ", \"" #name "\": " + std::to_string((*this)[Counter::name]);
  VERBENA_COUNTERS(VERBENA_MEMBER)
#undef VERBENA_MEMBER
  return "{" + text.substr(2) + "}";
}

}  // namespace verbena::udp
