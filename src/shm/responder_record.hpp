// The RoCEv2 transport's part of a process file: the state of each QP's responder.
#pragma once

#include "os/clock.hpp"
#include "shm/process_view.hpp"
#include "wire/roce_packet.hpp"

namespace verbena::shm {

// All that the receiving half of a connected QP keeps between packets. It is plain data, because the processes of an
// XRC domain take turns at it. It begins as zeros and the first PSN.
struct ResponderState {
  // The SEND or WRITE whose last packet has not arrived.
  struct Message {
    bool is_open;
    wire::Function function;
    std::uint32_t srq;
    std::uint32_t offset;
    std::uint32_t length;  // This and the next two are from a WRITE's RETH.
    std::uint32_t rkey;
    std::uint64_t address;
  };
  // A responder resource: a READ or atomic that has been answered, kept in case of a duplicate request.
  struct Answered {
    std::uint32_t psn;
    std::uint32_t packets;  // 0 if the entry is unused.
    std::uint32_t rkey;
    std::uint32_t length;
    std::uint64_t address;
    std::uint64_t original;
    wire::Function function;
  };

  std::uint32_t expected_psn;
  std::uint32_t msn;
  std::uint32_t acknowledged_psn;  // The PSN of the newest packet of a SEND or WRITE.
  bool has_acknowledged;
  bool has_sent_nak;
  std::uint8_t oldest_answered;
  Message message;
  std::array<Answered, kMaxRdAtomic> answered;
};

// The receiving half of a QP. That of an XRC target is run by whichever process has the packet's SRQ.
struct alignas(1024) ResponderRecord {
  std::atomic<std::uint64_t> holder;  // The ProcessId that is running an XRC target, or 0.
  os::Instant next_cnp;               // The earliest time to send another CNP. A UD QP uses nothing else here.

  struct State {
    std::uint32_t epoch;  // The QP's epoch. If that has changed, the rest is stale.
    bool has_seen_packet;
    std::uint32_t claim;      // The request of an SRQ that an open message is filling, plus one.
    std::uint32_t srq_epoch;  // The XRC SRQ's epoch when the request was claimed.
    std::uint64_t batch;      // READs and atomics that arrive in one batch were in flight together.
    std::uint32_t reads_in_batch;
    ResponderState responder;
  } state;
};

inline constexpr std::uint64_t kCountersOffset = kWireOffset;
inline constexpr std::uint64_t kResponderRecordsOffset = kCountersOffset + FileWindows::kSmallest;
static_assert(std::has_single_bit(sizeof(ResponderRecord)) &&
              kResponderRecordsOffset + kMaxQp * sizeof(ResponderRecord) <= kTransportOffset);

inline Result<ResponderRecord*> map_responder_record(ProcessView& view, std::uint32_t qp_index) {
  return view.map<ResponderRecord>(kResponderRecordsOffset + qp_index * sizeof(ResponderRecord));
}

}  // namespace verbena::shm
