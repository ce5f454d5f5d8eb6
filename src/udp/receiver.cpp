#include "udp/receiver.hpp"

#include "base/saved_errno.hpp"

namespace verbena::udp {
namespace {

constexpr std::size_t kMaxPackets = 128;  // The most that a kernel merges into one datagram.

}  // namespace

Result<Receiver> Receiver::create(shm::Counters& counters) {
  VERBENA_TRY_LET(buffers, os::Mapping::anonymous(kMaxReceiveBatch * kReceiveBufferSize));
  return Receiver{std::move(buffers), counters};
}

Receiver::Receiver(os::Mapping buffers, shm::Counters& counters) : buffers_(std::move(buffers)), counters_(&counters) {
  datagrams_.reserve(kMaxReceiveBatch);
  packets_.reserve(kMaxPackets);
}

Status Receiver::capture(const std::string& path, std::span<const Socket> own) {
  VERBENA_TRY_SET(pcap_, PcapWriter::open(path));
  own_ = own;
  return {};
}

inline void Receiver::record(const wire::Envelope& envelope, std::uint16_t identification,
                             std::span<const std::byte> packet) const {
  const auto is_source = [&](const Socket& socket) { return socket.endpoint().address == envelope.source; };
  if (pcap_.is_open() && std::ranges::none_of(own_, is_source)) [[unlikely]]
    pcap_.record(envelope, identification, packet);
}

std::size_t Receiver::read(Socket& socket) {
  const SavedErrno saved_errno;
  datagrams_.clear();
  socket.receive(buffers_.data(), batch_, datagrams_);
  // Batches pay only in a stream of small datagrams. Otherwise looking for a second delays the first, and a large one
  // is best handled while it is in the cache.
  batch_ = !datagrams_.empty() && datagrams_.back().bytes.size() < 2 * wire::kMaxPacketSize ? kMaxReceiveBatch : 1;
  return datagrams_.size();
}

std::span<Received> Receiver::open(std::size_t datagram) {
  const auto& [envelope, bytes, segment_size] = datagrams_[datagram];
  packets_.clear();
  if (bytes.empty()) counters_->add(shm::Counter::dropped_malformed);
  std::uint16_t likely_identification = 0;
  for (std::size_t at = 0; at < bytes.size(); at += segment_size) {
    const std::span packet = bytes.subspan(at, std::min(segment_size, bytes.size() - at));
    const auto parsed = wire::parse(packet);
    if (!parsed) [[unlikely]] {
      counters_->add(shm::Counter::dropped_malformed);
    } else if (const auto identification = verify(envelope, likely_identification, packet)) [[likely]] {
      likely_identification = *identification + 1;
      record(envelope, *identification, packet);
      packets_.push_back({&envelope, packet, parsed->packet, parsed->payload});
      counters_->add(shm::Counter::packets_received);
      counters_->add(shm::Counter::bytes_received, packet.size());
    } else {
      counters_->add(shm::Counter::dropped_icrc);
      record(envelope, likely_identification, packet);
      icrc_error_.emplace(EBADMSG,
                          "a packet from {} port {} has a wrong ICRC. It covers addresses and ports, so NAT breaks "
                          "it: give both hosts addresses that reach each other untranslated, as with a container's "
                          "host network",
                          envelope.source, envelope.source_port);
    }
  }
  return packets_;
}

}  // namespace verbena::udp
