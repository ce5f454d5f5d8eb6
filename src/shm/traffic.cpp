#include "shm/traffic.hpp"

#include <algorithm>
#include <functional>

#include "shm/records.hpp"

namespace verbena::shm {

void Traffic::add(const Counters::Copy& counted) { std::ranges::transform(wire, counted, wire.begin(), std::plus{}); }

void Traffic::add(const QpCounters& counted) {
  requests += counted.requests.value;
  request_bytes += counted.request_bytes.value;
  rnr_waits += counted.rnr_waits.value;
  unanswered_waits += counted.unanswered_waits.value;
  dropped_no_receive += counted.dropped_no_receive.value;
}

Traffic greater_of_each(const Traffic& one, const Traffic& other) {
  Traffic greater;
  std::ranges::transform(one.wire, other.wire, greater.wire.begin(), std::ranges::max);
  for (const auto count : {&Traffic::requests, &Traffic::request_bytes, &Traffic::rnr_waits, &Traffic::unanswered_waits,
                           &Traffic::dropped_no_receive}) {
    greater.*count = std::max(one.*count, other.*count);
  }
  return greater;
}

}  // namespace verbena::shm
