// An rdma_cm_event that owns its private data, and how the events of the InfiniBand CM become one.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include "cm/types.hpp"

namespace verbena::rdmacm {

class Id;

// Types of event that older headers lack.
inline constexpr std::uint32_t kAddressesResolvedEvent = 16;
inline constexpr std::uint32_t kUserEvent = 18;

struct Event : rdma_cm_event {
  explicit Event(rdma_cm_event_type type, int code = 0) : rdma_cm_event{.event = type, .status = code} {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void set_private_data(ib_cm::Bytes bytes);

  Id* owner = nullptr;     // The id that cannot be destroyed until this is acknowledged. For a request, the listener.
  std::uint64_t join = 0;  // The serial number of the membership that it announces.
  std::array<std::uint8_t, ib_cm::SidrReq::kMaxPrivateData> private_data;
};

// The event that Linux gives a program for one of the InfiniBand CM, or null if it gives none. `header_size` bytes at
// the start of a request's private data are not the program's.
std::unique_ptr<Event> translate(const ib_cm::Event& event, std::size_t header_size);

}  // namespace verbena::rdmacm
