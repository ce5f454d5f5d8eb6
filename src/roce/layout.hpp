#pragma once

#include "device/tables.hpp"
#include "roce/responder.hpp"

// This transport's part of a process file.
namespace verbena::roce {

// The receiving half of a connected QP. That of an XRC target is run by whichever process has the packet's SRQ.
struct Responding {
  std::atomic<std::uint64_t> holder;  // The fabric::ProcessId that is running an XRC target, or 0.

  struct State {
    std::uint32_t epoch;  // The QP's. Under another, the rest is left over.
    bool has_seen_packet;
    std::uint32_t claim;      // The request of an SRQ that an open message is filling, plus one.
    std::uint32_t srq_epoch;  // Of an XRC SRQ then.
    std::uint64_t batch;      // READs and atomics that come in one batch were in flight together.
    std::uint32_t reads_in_batch;
    ResponderState responder;
  } state;
};

struct WireTables {
  udp::Counters counters;
  std::array<Responding, device::kMaxQp> qps;
};
static_assert(sizeof(WireTables) <= device::kTransportOffset - device::kWireOffset);

inline Result<WireTables*> wire_tables_of(device::ProcessView& view) {
  VERBENA_TRY_LET(start, view.map(device::kWireOffset));
  return reinterpret_cast<WireTables*>(start);
}

}  // namespace verbena::roce
