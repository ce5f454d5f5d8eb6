// What goes into the CM's state machine and comes out of it.
#pragma once

#include <verbena/ib_cm_messages.hpp>

#include <deque>
#include <vector>

#include "fabric/address_table.hpp"
#include "os/clock.hpp"
#include "wire/cm_codec.hpp"

// Marks what librdmacm.so.1 uses of libverbena_cm.so.1, under the version VERBENA_PRIVATE.
#define VERBENA_CM_PRIVATE __attribute__((visibility("default")))

namespace verbena::cm {

using ib_cm::State;
using os::Instant;

// Names an id within its process and is never used twice. The peer knows it by a communication id instead, which is
// new for each connection.
enum class Handle : std::uint64_t { none };

// What the CM needs to know of the adapter.
struct Adapter {
  std::uint64_t ca_guid = 0;
  std::uint16_t lid = 0;  // 0 on Ethernet.
  std::uint8_t max_responder_resources = 0;
  std::uint8_t max_initiator_depth = 0;
  const fabric::AddressTable* addresses = nullptr;

  bool is_on_ethernet() const { return lid == 0; }
  ibv_mtu mtu() const { return static_cast<ibv_mtu>(std::countr_zero(addresses->port_mtu() / 128)); }
};

inline IpAddress address_of(const ibv_gid& gid) { return IpAddress::from_bytes(gid.raw); }

inline ibv_gid gid_of(const IpAddress& address) {
  ibv_gid gid{};
  std::ranges::copy(address.bytes, gid.raw);
  return gid;
}

struct Datagram {
  IpAddress source;
  IpAddress destination;
  wire::CmPacket packet;
  std::uint8_t traffic_class = 0;

  ib_cm::Path path_back() const {
    return {.local = gid_of(destination), .remote = gid_of(source), .traffic_class = traffic_class};
  }
};

// An event for an id, in a form that owns its bytes.
struct VERBENA_CM_PRIVATE QueuedEvent {
  Handle id = Handle::none;
  std::variant<Datagram, ib_cm::Timeout, ib_cm::Established, ib_cm::TimewaitExit> what;
  Handle listener = Handle::none;  // Set if `id` has just been made for a request.

  ib_cm::Event event() const;  // Its spans point into this object.
};

// The results of the state machine's work. The manager takes them away.
struct Outputs {
  std::vector<Datagram> datagrams;
  std::vector<std::uint32_t> changed;  // The communication ids whose teardown message may have changed.
  std::deque<QueuedEvent> events;
  std::vector<IpAddress> dreq_timeouts;  // Peers that have not answered a program's first DREQ in time.
};

}  // namespace verbena::cm
