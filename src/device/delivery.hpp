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

// The message arrived before the program changed the region's memory. On an adapter its bytes would have gone into the
// old pages, so those for a page that is lost are dropped.
void place_page_by_page(const AddressSpace& memory, Buffer rest, const std::byte* bytes);

[[gnu::always_inline]] inline void place(const AddressSpace& memory, const Buffer& buffer, const std::byte* bytes,
                                         bool may_be_unmapped, auto copy) {
  if (buffer.record->needs_no_page_check() && (!may_be_unmapped || os::fault_in(buffer.address, buffer.length, true)))
      [[likely]] {
    copy(buffer.data(), bytes, buffer.length);
  } else {
    place_page_by_page(memory, buffer, bytes);
  }
}

// The sender has checked the keys, and deregistration waits for this copy, so they need only be translated.
// Inline, because a call costs a small message 5 %.
[[gnu::always_inline]] inline void place_payload(const ReceiveBuffers& to, const Arrival& arrival) {
  std::uint32_t done = 0;
  for (const ibv_sge* sge = to.request.scatter_list().data(); done < arrival.length; ++sge) {
    const std::uint32_t part = std::min(sge->length, arrival.length - done);
    if (part == 0) continue;
    const shm::KeyRecord& region = to.keys[shm::key_index(sge->lkey)];
    place(to.memory, {region.address_of(sge->addr), part, sge->lkey, &region}, arrival.payload + done,
          to.may_be_unmapped, copy_bytes);
    done += part;
  }
}

// Also checks the receive request, which a UD sender does not, and adds the GRH to the buffer and to `wc`.
MaybeFault place_datagram(const ReceiveBuffers& to, std::uint32_t pd, config::LinkLayer link_layer,
                          const Arrival& arrival, ibv_wc& wc);

}  // namespace verbena::device
