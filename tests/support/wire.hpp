#pragma once

#include <cstdlib>
#include <string_view>

namespace verbena::test {

// Whether the entry has the flag WIRE. The fabric then owns 127.0.0.1 alone, and reaches itself by RoCEv2.
inline bool is_on_wire() {
  const char* transport = std::getenv("VERBENA_TRANSPORT");
  return transport != nullptr && std::string_view{transport} == "roce";
}

// Whether no packet can leave the test's own network. Skip a test that uses IP multicast if not.
inline bool has_own_namespace() { return std::getenv("TEST_OWN_NAMESPACE") != nullptr; }

}  // namespace verbena::test
