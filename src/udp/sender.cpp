#include "udp/sender.hpp"

#include <netinet/udp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bitset>

#include "base/byte_order.hpp"
#include "base/saved_errno.hpp"
#include "base/socket_address.hpp"
#include "report/c_boundary.hpp"

namespace verbena::udp {
namespace {

constexpr std::size_t kMaxSegments = 64;
constexpr std::size_t kMaxDatagramSize = 65'535 - 48;
constexpr std::size_t kMaxDatagramsPerCall = 32;
// Beyond this the receiver is better off getting what there is, and the copy stays in the cache.
constexpr std::size_t kEnoughForOneCall = 48 << 10;

// What a socket gives a packet by itself. Saying so again would cost the kernel an allocation for the control messages.
std::uint8_t default_hop_limit(const wire::Envelope& envelope) {
  return envelope.destination.is_multicast() ? 1 : kUsualHopLimit;
}

// What sendmmsg needs of one datagram.
class Outgoing {
 public:
  msghdr prepare(const wire::Envelope& envelope, std::uint32_t interface_index, std::span<std::byte> bytes,
                 std::uint16_t segment_size, bool with_label) {
    to_ = SocketAddress::of({envelope.destination, envelope.destination_port, interface_index});
    data_ = {bytes.data(), bytes.size()};
    control_size_ = 0;
    if (segment_size < bytes.size()) add(SOL_UDP, UDP_SEGMENT, segment_size);
    const bool names_hop_limit = envelope.hop_limit != 0 && envelope.hop_limit != default_hop_limit(envelope);
    if (envelope.destination.is_ipv4()) {
      if (envelope.traffic_class != 0) add<int>(IPPROTO_IP, IP_TOS, envelope.traffic_class);
      if (names_hop_limit) add<int>(IPPROTO_IP, IP_TTL, envelope.hop_limit);
    } else {
      if (envelope.traffic_class != 0) add<int>(IPPROTO_IPV6, IPV6_TCLASS, envelope.traffic_class);
      if (names_hop_limit) add<int>(IPPROTO_IPV6, IPV6_HOPLIMIT, envelope.hop_limit);
      if (envelope.flow_label != 0 && with_label) add(IPPROTO_IPV6, kIpv6FlowInfo, big_endian32(envelope.flow_label));
    }
    return {&to_, to_.size(), &data_, 1, control_.data(), control_size_};
  }

 private:
  template <class Value>
  void add(int level, int type, Value value) {
    std::byte* place = &control_[control_size_];
    const cmsghdr header{CMSG_LEN(sizeof value), level, type};
    std::memset(place, 0, CMSG_SPACE(sizeof value));
    std::memcpy(place, &header, sizeof header);
    std::memcpy(place + CMSG_LEN(0), &value, sizeof value);
    control_size_ += CMSG_SPACE(sizeof value);
  }

  SocketAddress to_;
  iovec data_;
  alignas(cmsghdr) std::array<std::byte, 4 * CMSG_SPACE(sizeof(int))> control_;
  std::size_t control_size_;
};

// A card that is slower than this process is the one pause that a socket does get.
bool wait_for_room(int fd) {
  pollfd room{.fd = fd, .events = POLLOUT};
  timespec timeout{.tv_nsec = 5'000'000};
  return syscall(SYS_ppoll, &room, 1, &timeout, nullptr, 0) == 1;
}

}  // namespace

Result<Sender> Sender::create(const config::Instruments& instruments, shm::Counters& counters, bool segments) {
  VERBENA_TRY_LET(buffer, os::Mapping::anonymous(kEnoughForOneCall + kMaxDatagramSize + wire::kMaxPacketSize));
  VERBENA_TRY_LET(pcap, Tap::open(instruments.capture));
  return Sender{std::move(buffer), std::move(pcap), instruments, counters, segments};
}

Sender::Sender(os::Mapping buffer, Tap pcap, const config::Instruments& instruments, shm::Counters& counters,
               bool segments)
    : buffer_(std::move(buffer)),
      segments_(segments && instruments.offload && !instruments.impairments.touch_packets()),
      counters_(&counters),
      pcap_(std::move(pcap)),
      faults_(instruments.impairments) {
  datagrams_.reserve(kMaxDatagramsPerCall);
}

// Only the last segment may be shorter, and the whole is steered by the first.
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
    if (used_ >= kEnoughForOneCall || datagrams_.size() == kMaxDatagramsPerCall) flush();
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
  faults_.touch_packets() ? send_through_injector() : send_by_socket();
  datagrams_.clear();
  used_ = 0;
}

// One call for each socket, however its datagrams lie among the others.
void Sender::send_by_socket() {
  std::array<const Datagram*, kMaxDatagramsPerCall> batch;
  std::bitset<kMaxDatagramsPerCall> is_taken;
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

void Sender::send_all(Batch batch) {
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

// The kernel numbers the segments of each datagram from 0.
void Sender::seal(const Datagram& datagram) {
  for (std::uint32_t segment = 0, at = 0; at < datagram.size; ++segment, at += datagram.segment_size) {
    const std::span packet{datagram.data + at, std::min(datagram.segment_size, datagram.size - at)};
    wire::seal(datagram.envelope, segment, packet);
    if (pcap_.is_open()) [[unlikely]]
      record(datagram.envelope, segment, packet);
  }
}

// With the headers that the kernel will give it.
void Sender::record(wire::Envelope envelope, std::uint16_t identification, std::span<const std::byte> packet) const {
  if (envelope.hop_limit == 0) envelope.hop_limit = default_hop_limit(envelope);
  if (!labels_) envelope.flow_label = 0;
  pcap_.record(envelope, identification, packet);
}

// How many it has sent. If that is not all, errno says why.
std::size_t Sender::send(Batch batch) {
  const int fd = batch.front()->fd;
  std::array<Outgoing, kMaxDatagramsPerCall> outgoing;
  std::array<mmsghdr, kMaxDatagramsPerCall> messages;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Datagram& datagram = *batch[i];
    messages[i].msg_hdr = outgoing[i].prepare(datagram.envelope, datagram.interface_index,
                                              {datagram.data, datagram.size}, datagram.segment_size, labels_);
  }
  std::size_t sent = 0;
  while (sent < batch.size()) {
    const long count = syscall(SYS_sendmmsg, fd, &messages[sent], batch.size() - sent, MSG_DONTWAIT);
    if (count < 0 && (errno != EAGAIN || !wait_for_room(fd))) break;
    sent += std::max(count, 0L);
  }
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

// If the packets go one by one where they would not go together, this path has no offload.
void Sender::recover(const Datagram& datagram, int error) {
  if (send_without_label(datagram, error)) return;
  std::uint32_t lost = datagram.segments;
  if (datagram.segments > 1 && (error == EIO || error == EINVAL || error == EMSGSIZE)) {
    for (std::uint32_t at = 0; at < datagram.size; at += datagram.segment_size, --lost) {
      const std::uint32_t size = std::min(datagram.segment_size, datagram.size - at);
      const Datagram single{datagram.fd,
                            datagram.envelope,
                            datagram.interface_index,
                            datagram.dest_qp,
                            datagram.data + at,
                            size,
                            size,
                            1};
      seal(single);
      if (!send(single) && !send_without_label(single, errno)) break;
      segments_ = false;
    }
    error = errno;
  }
  counters_->add(shm::Counter::dropped_send_error, lost);
  if (lost == 0 || error == EAGAIN || error == ENOBUFS) return;
  errno = error;
  report(Error{0, "a packet from {} to {} was not sent", datagram.envelope.source, datagram.envelope.destination},
         error == EMSGSIZE ? Error{0,
                                   "its {} bytes exceed the interface's MTU; use a path MTU of at most the port's "
                                   "active_mtu",
                                   datagram.segment_size}
                           : Error::from_errno("sendmsg"));
}

}  // namespace verbena::udp
