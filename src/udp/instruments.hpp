#pragma once

#include <cstdint>
#include <string>

#include "base/result.hpp"
#include "udp/counters.hpp"

namespace verbena::udp {

inline constexpr const char* kInstrumentsVariable = "VERBENA_TESTING";

// What the project's own tests and benchmarks do to the wire, as `name=value,...` in that variable.
struct Instruments {
  double loss = 0;         // loss: the share of packets that are not sent.
  std::uint64_t seed = 1;  // seed: which ones.
  std::string tap;         // tap: a pcapng file that gets every packet sent. Processes can share one.
  std::string counters;    // counters: a file that gets a line of JSON from each process as it exits.
  int receive_buffer = 0;  // receive-buffer: the bytes that a socket may hold, or 0 for as many as it can get.
  bool offload = true;     // offload: 0 turns off UDP_SEGMENT and UDP_GRO.

  static Result<Instruments> from_environment();
  void write_counters(const CounterValues& values) const;
};

}  // namespace verbena::udp
