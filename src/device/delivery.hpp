// The owner's half of receiving: copying a payload that has come with its arrival into the receive buffers.
#pragma once

#include "config/settings.hpp"
#include "device/address_space.hpp"
#include "device/transport.hpp"

namespace verbena::device {

// What a payload goes into.
struct ReceiveBuffers {
  const AddressSpace& memory;
  const shm::KeyRecords& keys;
  const shm::ReceiveRequest& request;
  bool may_be_unmapped;  // The program has not asked for this copy, and an adapter would long have made it.
};

// The sender has checked the keys, and deregistration waits for this copy, so they need only be translated.
void place_payload(const ReceiveBuffers& to, const Arrival& arrival);
// Checks the receive request, which nobody has yet, and adds the GRH to the buffer and to `wc`.
MaybeFault place_datagram(const ReceiveBuffers& to, std::uint32_t pd, config::LinkLayer link_layer,
                          const Arrival& arrival, ibv_wc& wc);

}  // namespace verbena::device
