// Gathers packets and sends them in as few system calls and datagrams as it can. Like a wire it may lose them, and then
// it counts and reports why. Those of one socket keep their order.
#pragma once

#include <vector>

#include "os/mapping.hpp"
#include "shm/wire_counters.hpp"
#include "udp/fault_injector.hpp"
#include "udp/pcap_writer.hpp"
#include "udp/socket.hpp"
#include "wire/roce_packet.hpp"

namespace verbena::udp {

// One thread at a time. No call is a cancellation point.
class Sender {
 public:
  // With `segments`, packets of one size for one QP leave as one datagram that the kernel or the card splits.
  static Result<Sender> create(const config::WireOptions& wire_options, shm::Counters& counters, bool segments);

  // Returns the place for the payload, to be filled before the next call. The socket is that of the envelope's source.
  std::byte* add(const Socket& socket, const wire::Envelope& envelope, const wire::Packet& packet,
                 std::size_t payload_size);
  void flush();
  // When flush() has next to be called for a packet that --fault delays.
  os::Instant next_due() const { return faults_.next_due(); }

 private:
  using Datagram = OutgoingDatagram;

  Sender(os::Mapping buffer, PcapWriter pcap, const config::WireOptions& wire_options, shm::Counters& counters,
         bool segments);
  bool continues_datagram(const wire::Envelope& envelope, std::uint32_t dest_qp, std::size_t size) const;
  void seal(const Datagram& datagram);
  void send_through_injector();
  void record(wire::Envelope envelope, std::uint16_t identification, std::span<const std::byte> packet) const;
  void send_by_socket();
  void send_all(SendBatch batch);
  std::size_t send(SendBatch batch);
  bool send(const Datagram& datagram) { return send(std::array{&datagram}) == 1; }
  bool send_without_label(const Datagram& datagram, int error);
  void recover(const Datagram& datagram, int error);

  os::Mapping buffer_;
  std::vector<Datagram> datagrams_;
  std::uint32_t used_ = 0;
  bool segments_;
  bool labels_ = true;  // Whether the kernel lets packets have their IPv6 flow labels.
  shm::Counters* counters_;
  PcapWriter pcap_;
  FaultInjector faults_;
};

}  // namespace verbena::udp
