#pragma once

#include "device/process_view.hpp"
#include "os/clock.hpp"
#include "roce/responder.hpp"

// This transport's part of a process file.
namespace verbena::roce {

// The receiving half of a QP. That of an XRC target is run by whichever process has the packet's SRQ.
struct alignas(1024) Responding {
  std::atomic<std::uint64_t> holder;  // The shm::ProcessId that is running an XRC target, or 0.
  os::Instant next_cnp;               // The earliest time for it. A UD QP uses nothing else here.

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

inline constexpr std::uint64_t kCountersOffset = device::kWireOffset;
inline constexpr std::uint64_t kRespondingOffset = kCountersOffset + device::FileWindows::kSmallest;
static_assert(std::has_single_bit(sizeof(Responding)) &&
              kRespondingOffset + device::kMaxQp * sizeof(Responding) <= device::kTransportOffset);

inline Result<Responding*> map_responding(device::ProcessView& view, std::uint32_t qp_index) {
  return view.map<Responding>(kRespondingOffset + qp_index * sizeof(Responding));
}

}  // namespace verbena::roce
