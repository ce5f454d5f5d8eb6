// The counters of any number of processes, added up.
#pragma once

#include "shm/wire_counters.hpp"

namespace verbena::shm {

struct QpCounters;

struct Traffic {
  void add(const Counters::Copy& counted);
  void add(const QpCounters& counted);
  std::uint64_t operator[](Counter counter) const { return wire[static_cast<std::size_t>(counter)]; }

  Counters::Copy wire{};
  // As in QpCounters.
  std::uint64_t requests = 0;
  std::uint64_t request_bytes = 0;
  std::uint64_t rnr_waits = 0;
  std::uint64_t unanswered_waits = 0;
  std::uint64_t dropped_no_receive = 0;
};

Traffic greater_of_each(const Traffic& one, const Traffic& other);

}  // namespace verbena::shm
