#include "udp/sender.hpp"

#include <bitset>

#include "base/saved_errno.hpp"
#include "report/c_boundary.hpp"

namespace verbena::udp {
namespace {

constexpr std::size_t kMaxSegments = 64;
constexpr std::size_t kMaxDatagramSize = 65'535 - 48;
// Sending once this much is gathered lets the receiver start early, and keeps the copy in the cache.
constexpr std::size_t kEnoughForOneCall = 48 << 10;

}  // namespace

Result<Sender> Sender::create(const config::WireOptions& wire_options, shm::Counters& counters, bool segments) {
  VERBENA_TRY_LET(buffer, os::Mapping::anonymous(kEnoughForOneCall + kMaxDatagramSize + wire::kMaxPacketSize));
  VERBENA_TRY_LET(pcap, PcapWriter::open(wire_options.capture));
  return Sender{std::move(buffer), std::move(pcap), wire_options, counters, segments};
}

Sender::Sender(os::Mapping buffer, PcapWriter pcap, const config::WireOptions& wire_options, shm::Counters& counters,
               bool segments)
    : buffer_(std::move(buffer)),
      segments_(segments && wire_options.offload && !wire_options.impairments.touch_packets()),
      counters_(&counters),
      pcap_(std::move(pcap)),
      faults_(wire_options.impairments) {
  datagrams_.reserve(kMaxSendBatch);
}

// Only the last segment may be shorter, and all must be for one QP, since the first decides which socket gets them.
inline bool Sender::continues_datagram(const wire::Envelope& envelope, std::uint32_t dest_qp, std::size_t size) const {
  if (!segments_ || datagrams_.empty()) return false;
  const Datagram& last = datagrams_.back();
  return last.dest_qp == dest_qp && size <= last.segment_size && last.size == last.segments * last.segment_size &&
         last.segments < kMaxSegments && last.size + size <= kMaxDatagramSize && last.envelope == envelope;
}

std::byte* Sender::add(const Socket& socket, const wire::Envelope& envelope, const wire::Packet& packet,
                       std::size_t payload_size) {
  if (faults_.loses_next()) [[unlikely]] {
    counters_->add(shm::Counter::dropped_on_purpose);
    return buffer_.data() + used_;
  }
  const auto size = static_cast<std::uint32_t>(packet_size(packet, payload_size));
  if (!continues_datagram(envelope, packet.dest_qp, size)) {
    if (used_ >= kEnoughForOneCall || datagrams_.size() == kMaxSendBatch) flush();
    datagrams_.push_back(
        {socket.fd(), envelope, socket.endpoint().interface_index, packet.dest_qp, buffer_.data() + used_, 0, size, 0});
  }
  datagrams_.back().size += size;
  ++datagrams_.back().segments;
  return encode(packet, payload_size, buffer_.data() + std::exchange(used_, used_ + size));
}

void Sender::flush() {
  if (datagrams_.empty() && next_due() == os::Instant::max()) return;
  const SavedErrno saved_errno;
  for (const Datagram& datagram : datagrams_) seal(datagram);
  faults_.holds_packets() ? send_through_injector() : send_by_socket();
  datagrams_.clear();
  used_ = 0;
}

// One batch for each socket, even if its datagrams are interleaved with those of others.
void Sender::send_by_socket() {
  std::array<const Datagram*, kMaxSendBatch> batch;
  std::bitset<kMaxSendBatch> is_taken;
  for (std::size_t first = 0; first < datagrams_.size(); ++first) {
    if (is_taken[first]) continue;
    std::size_t count = 0;
    for (std::size_t i = first; i < datagrams_.size(); ++i) {
      if (datagrams_[i].fd != datagrams_[first].fd) continue;
      is_taken[i] = true;
      batch[count++] = &datagrams_[i];
    }
    send_all({batch.data(), count});
  }
}

void Sender::send_all(SendBatch batch) {
  for (; !batch.empty(); batch = batch.subspan(1)) {
    batch = batch.subspan(send(batch));
    if (batch.empty()) return;
    recover(*batch.front(), errno);
  }
}

void Sender::send_through_injector() {
  const os::Instant now = os::Clock::now();
  const Status held = without_exceptions([&] {
    for (const Datagram& packet : datagrams_) {
      if (!faults_.hold({packet.fd, packet.envelope, packet.interface_index, {packet.data, packet.data + packet.size}},
                        now))
        counters_->add(shm::Counter::dropped_busy);
    }
    return Status{};
  });
  if (!held) counters_->add(shm::Counter::dropped_busy);
  while (auto due = faults_.take_due(now)) {
    const auto size = static_cast<std::uint32_t>(due->bytes.size());
    const Datagram packet{due->fd, due->envelope, due->interface_index, 0, due->bytes.data(), size, size, 1};
    send_all(std::array{&packet});
  }
}

// Adds the ICRCs. They cover the IP identification, which the kernel counts from 0 in each datagram.
void Sender::seal(const Datagram& datagram) {
  for (std::uint32_t segment = 0, at = 0; at < datagram.size; ++segment, at += datagram.segment_size) {
    const std::span packet{datagram.data + at, std::min(datagram.segment_size, datagram.size - at)};
    wire::seal(datagram.envelope, segment, packet);
    if (pcap_.is_open()) [[unlikely]]
      record(datagram.envelope, segment, packet);
  }
}

// Records the headers that the kernel will give the packet.
void Sender::record(wire::Envelope envelope, std::uint16_t identification, std::span<const std::byte> packet) const {
  if (envelope.hop_limit == 0) envelope.hop_limit = default_hop_limit(envelope);
  if (!labels_) envelope.flow_label = 0;
  pcap_.record(envelope, identification, packet);
}

// Returns how many it has sent. If that is not all, errno says why.
std::size_t Sender::send(SendBatch batch) {
  const std::size_t sent = send_batch(batch, labels_);
  for (const Datagram* datagram : batch.first(sent)) {
    counters_->add(shm::Counter::packets_sent, datagram->segments);
    counters_->add(shm::Counter::bytes_sent, datagram->size);
    if (datagram->segments > 1) counters_->add(shm::Counter::segmented_sends);
  }
  return sent;
}

// Linux may let a socket send only the flow labels that it has leased. Leases are scarce and shared by the whole host,
// and the source port already tells switches what the label would, so from then on packets go without.
bool Sender::send_without_label(const Datagram& datagram, int error) {
  if (error != EINVAL || !labels_ || datagram.envelope.flow_label == 0) return false;
  labels_ = false;
  if (send(datagram)) return true;
  labels_ = true;
  return false;
}

// After a failed send. If its packets can be sent one by one, the path cannot segment, and offload is turned off.
void Sender::recover(const Datagram& datagram, int error) {
  if (send_without_label(datagram, error)) return;
  std::uint32_t lost = datagram.segments;
  if (datagram.segments > 1 && (error == EIO || error == EINVAL || error == EMSGSIZE)) {
    for (std::uint32_t at = 0; at < datagram.size; at += datagram.segment_size, --lost) {
      const std::uint32_t size = std::min(datagram.segment_size, datagram.size - at);
      Datagram single = datagram;
      single.data += at;
      single.size = single.segment_size = size;
      single.segments = 1;
      seal(single);
      if (!send(single) && !send_without_label(single, errno)) break;
      segments_ = false;
    }
    error = errno;
  }
  counters_->add(shm::Counter::dropped_send_error, lost);
  if (lost == 0 || error == EAGAIN || error == ENOBUFS) return;
  errno = error;
  report("packet-not-sent",
         Error{0, "a packet from {} to {} was not sent", datagram.envelope.source, datagram.envelope.destination},
         error == EMSGSIZE ? Error{0,
                                   "its {} bytes exceed the interface's MTU; use a path MTU of at most the port's "
                                   "active_mtu",
                                   datagram.segment_size}
                           : Error::from_errno("sendmsg"));
}

}  // namespace verbena::udp
