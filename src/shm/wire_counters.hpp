// Counts of what has happened to one process's packets.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace verbena::shm {

// Each name is the enumerator and the key of the JSON form.
// clang-format off
#define VERBENA_COUNTERS(X) \
  X(packets_sent) X(packets_received) X(bytes_sent) X(bytes_received) X(segmented_sends) X(forwarded) \
  X(dropped_on_purpose) X(dropped_send_error) X(dropped_socket_full) X(dropped_malformed) X(dropped_icrc) \
  X(dropped_pkey) X(dropped_no_qp) X(dropped_qp_state) X(dropped_wrong_source) X(dropped_qkey) \
  X(dropped_no_receive) X(dropped_out_of_sequence) X(dropped_refused) X(dropped_stale_response) X(dropped_busy) \
  X(duplicate_requests) X(sequence_naks_sent) X(sequence_naks_received) X(rnr_naks_sent) X(rnr_naks_received) \
  X(responses_missed) X(probes) X(timeouts) X(packets_resent) X(pauses) X(congestion_notifications) \
  X(congestion_marks) X(congestion_notifications_sent)
// clang-format on

enum class Counter : std::uint8_t {
#define VERBENA_ENUMERATOR(name) name,
  VERBENA_COUNTERS(VERBENA_ENUMERATOR)
#undef VERBENA_ENUMERATOR
      end
};

using CounterValues = std::map<std::string_view, std::uint64_t>;

// All zeros at first, so it can lie in shared memory. Anyone may read; one thread at a time may add to a given counter.
class Counters {
 public:
  void add(Counter counter, std::uint64_t amount = 1) {
    std::atomic<std::uint64_t>& value = values_[static_cast<std::size_t>(counter)];
    value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  std::uint64_t operator[](Counter counter) const { return values_[static_cast<std::size_t>(counter)].load(); }

  using Copy = std::array<std::uint64_t, static_cast<std::size_t>(Counter::end)>;
  Copy copy() const;
  static CounterValues named(const Copy& copy);
  CounterValues values() const { return named(copy()); }

 private:
  std::array<std::atomic<std::uint64_t>, static_cast<std::size_t>(Counter::end)> values_{};
};

// Appends the counters to a file as a line of JSON. Does nothing for an empty path.
void write_counters(const std::string& path, const CounterValues& values);

}  // namespace verbena::shm
