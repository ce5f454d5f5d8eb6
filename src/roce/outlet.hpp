#pragma once

#include "device/records.hpp"
#include "udp/sender.hpp"

namespace verbena::roce {

// Where a QP's packets go: a route, as a socket and an envelope.
struct Way {
  const udp::Socket* socket = nullptr;  // Null if they go nowhere.
  wire::Envelope envelope;
};

inline constexpr Way kNoWay;

// Turns a QP's packets into datagrams on the right socket.
class Outlet {
 public:
  Outlet(std::span<const udp::Socket> sockets, udp::Sender sender) : sockets_(sockets), sender_(std::move(sender)) {}

  Way way_of(const device::Route& route) const {
    for (const udp::Socket& socket : sockets_) {
      const udp::Endpoint& own = socket.endpoint();
      if (own.address != route.source) continue;
      return {&socket,
              {route.source, route.destination, own.port, own.port, route.flow_label, route.traffic_class,
               route.hop_limit}};
    }
    return {};
  }

  // Returns the place for the payload, to be filled before the next call.
  std::byte* emit(const Way& way, const wire::Packet& packet, std::size_t payload_size = 0) {
    has_emitted_ = true;
    if (way.socket == nullptr) [[unlikely]]
      return nowhere_.data();
    return sender_.add(*way.socket, way.envelope, packet, payload_size);
  }
  // Says whether there was anything.
  bool flush() {
    sender_.flush();
    return std::exchange(has_emitted_, false);
  }

  os::Instant next_due() const { return sender_.next_due(); }

  void abandon() { sender_.abandon(); }

 private:
  std::span<const udp::Socket> sockets_;
  udp::Sender sender_;
  bool has_emitted_ = false;
  std::array<std::byte, wire::kMaxPayloadSize> nowhere_{};
};

// What a connected QP adds to each of its packets. MigReq says that it has no alternate path loaded.
inline void address_packet(wire::Packet& packet, const device::QpRecord& own, std::uint32_t dest_qp) {
  packet.dest_qp = dest_qp;
  packet.mig_req = !own.has_alternate_path.load(std::memory_order_relaxed);
}

// A connected QP's paths, for use without its locks.
class Paths {
 public:
  void copy_from(const device::QpRecord& record, const Outlet& outlet) {
    for (std::size_t i = 0; i < ways_.size(); ++i) {
      ways_[i] = outlet.way_of(record.paths[i].route);
      timeouts_[i] = record.paths[i].timeout;
    }
    dest_qp_ = record.attr.dest_qp_num;
  }

  const Way& way(const device::QpRecord& record) const {
    return record.is_severed() ? kNoWay : ways_[record.primary_path()];
  }
  std::uint8_t timeout(const device::QpRecord& record) const { return timeouts_[record.primary_path()]; }
  std::uint32_t dest_qp() const { return dest_qp_; }

 private:
  std::array<Way, 2> ways_;
  std::array<std::uint8_t, 2> timeouts_{};
  std::uint32_t dest_qp_ = 0;
};

}  // namespace verbena::roce
