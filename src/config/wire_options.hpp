// The settings that the UDP code takes: impairment of packets, their capture, and knobs for tests.
#pragma once

#include <cstdint>
#include <string>

#include "os/clock.hpp"

namespace verbena::config {

// What --fault does to the packets that a process sends. The first three are probabilities, from 0 to 1.
struct Impairments {
  double loss = 0;
  double reorder = 0;
  double corrupt = 0;
  os::Duration delay{};
  std::uint64_t seed = 1;

  bool touch_packets() const { return reorder != 0 || corrupt != 0 || delay != os::Duration{}; }
  bool are_any() const { return loss != 0 || touch_packets(); }
};

struct WireOptions {
  Impairments impairments;
  std::string capture;  // The file of --capture.

  // For the project's own tests, as `name=value,...` in VERBENA_TESTING.
  std::string counters;    // counters: a file that gets a line of JSON from each process as it exits.
  int receive_buffer = 0;  // receive-buffer: the bytes that a socket may hold, or 0 for as many as it can get.
  bool offload = true;     // offload: 0 turns off UDP_SEGMENT and UDP_GRO.
};

}  // namespace verbena::config
