// Takes datagrams from sockets, splits those that the kernel has merged, and drops and counts what is not RoCEv2.
#pragma once

#include <vector>

#include "os/mapping.hpp"
#include "shm/wire_counters.hpp"
#include "udp/pcap_writer.hpp"
#include "udp/socket.hpp"
#include "wire/roce_packet.hpp"

namespace verbena::udp {

// A packet that is well formed and whose ICRC is right.
struct Received {
  const wire::Envelope* envelope;
  std::span<const std::byte> bytes;
  wire::Packet packet;
  wire::Payload payload;
};

// One thread at a time. No call blocks or is a cancellation point.
class Receiver {
 public:
  static Result<Receiver> create(shm::Counters& counters);

  // Records packets in a file, except those from an address of `own`, which their senders record.
  Status capture(const std::string& path, std::span<const Socket> own);

  // Takes some of the datagrams that are waiting, and says how many.
  std::size_t read(Socket& socket);
  // The packets in one of those datagrams. They are valid until the next call of read() or open().
  std::span<Received> open(std::size_t datagram);

  // The explanation for the user, if open() has dropped a packet for its ICRC since the last call.
  std::optional<Error> take_icrc_error() { return std::exchange(icrc_error_, std::nullopt); }

 private:
  Receiver(os::Mapping buffers, shm::Counters& counters);

  void record(const wire::Envelope& envelope, std::uint16_t identification, std::span<const std::byte> packet) const;

  os::Mapping buffers_;
  std::vector<IncomingDatagram> datagrams_;
  std::vector<Received> packets_;
  std::size_t batch_ = 1;
  std::optional<Error> icrc_error_;
  shm::Counters* counters_;
  PcapWriter pcap_;
  std::span<const Socket> own_;
};

}  // namespace verbena::udp
