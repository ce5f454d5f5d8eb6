// The owner's half of receiving: copying a payload that has come with its arrival into the receive buffers.
#pragma once

#include "config/settings.hpp"
#include "device/address_space.hpp"
#include "device/transport.hpp"

namespace verbena::device {

struct ReceiveBuffers {
  const AddressSpace& memory;
  const shm::KeyRecords& keys;
  const shm::ReceiveRequest& request;
  bool may_be_unmapped;  // The program has not asked for this copy, and an adapter would have made it long ago.
};

// The sender has checked the keys, and deregistration waits for this copy, so they need only be translated.
void place_payload(const ReceiveBuffers& to, const Arrival& arrival);
// Also checks the receive request, which a UD sender does not, and adds the GRH to the buffer and to `wc`.
MaybeFault place_datagram(const ReceiveBuffers& to, std::uint32_t pd, config::LinkLayer link_layer,
                          const Arrival& arrival, ibv_wc& wc);

}  // namespace verbena::device
