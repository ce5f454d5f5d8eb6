#include "udp/receiver.hpp"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/byte_order.hpp"
#include "base/saved_errno.hpp"
#include "base/socket_address.hpp"

namespace verbena::udp {
namespace {

constexpr std::size_t kMaxBatch = 16;
constexpr std::size_t kBufferStride =
    65'536 + 320;                         // Not a power of two, so that small datagrams spread over the cache.
constexpr std::size_t kMaxPackets = 128;  // That a kernel merges.

struct Incoming {
  SocketAddress from;
  iovec data;
  alignas(cmsghdr) std::array<std::byte, 3 * CMSG_SPACE(sizeof(int))> control;
};

// Most reads are polls for one datagram, which the plainer call makes sooner.
long receive_messages(int fd, std::span<mmsghdr> messages) {
  if (messages.size() > 1) return syscall(SYS_recvmmsg, fd, messages.data(), messages.size(), MSG_DONTWAIT, nullptr);
  const long size = syscall(SYS_recvmsg, fd, &messages[0].msg_hdr, MSG_DONTWAIT);
  messages[0].msg_len = static_cast<unsigned>(size);
  return size < 0 ? -1 : 1;
}

// Returns the size of the datagram's segments, or 0 if it is one packet.
std::size_t read_control(msghdr& message, wire::Envelope& envelope) {
  std::size_t segment_size = 0;
  for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr; item = CMSG_NXTHDR(&message, item)) {
    const auto is = [item](int level, int type) { return item->cmsg_level == level && item->cmsg_type == type; };
    if (is(IPPROTO_IP, IP_TOS)) {
      envelope.traffic_class = *CMSG_DATA(item);
      continue;
    }
    std::uint32_t value = 0;
    std::memcpy(&value, CMSG_DATA(item), sizeof value);
    if (is(SOL_UDP, UDP_GRO)) segment_size = value;
    if (is(IPPROTO_IP, IP_TTL) || is(IPPROTO_IPV6, IPV6_HOPLIMIT)) envelope.hop_limit = value;
    if (is(IPPROTO_IPV6, kIpv6FlowInfo)) {
      envelope.flow_label = big_endian32(value) & 0xf'ffff;
      envelope.traffic_class = big_endian32(value) >> 20;
    }
  }
  return segment_size;
}

}  // namespace

Result<Receiver> Receiver::create(shm::Counters& counters) {
  VERBENA_TRY_LET(buffers, os::Mapping::anonymous(kMaxBatch * kBufferStride));
  return Receiver{std::move(buffers), counters};
}

Receiver::Receiver(os::Mapping buffers, shm::Counters& counters) : buffers_(std::move(buffers)), counters_(&counters) {
  datagrams_.reserve(kMaxBatch);
  packets_.reserve(kMaxPackets);
}

Status Receiver::capture(const std::string& path, std::span<const Socket> own) {
  VERBENA_TRY_LET(pcap, Tap::open(path));
  pcap_ = std::move(pcap);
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
  std::array<Incoming, kMaxBatch> incoming;
  std::array<mmsghdr, kMaxBatch> messages;
  for (std::size_t i = 0; i < batch_; ++i) {
    Incoming& in = incoming[i];
    in.data = {buffers_.data() + i * kBufferStride, kBufferStride};
    messages[i].msg_hdr = {&in.from, sizeof in.from, &in.data, 1, in.control.data(), in.control.size()};
  }
  const SavedErrno saved_errno;
  const long count = receive_messages(socket.fd(), std::span{messages}.first(batch_));
  datagrams_.clear();
  for (long i = 0; i < count; ++i) {
    const Incoming& in = incoming[i];
    wire::Envelope envelope{in.from.address(), socket.endpoint().address, in.from.port(), socket.endpoint().port};
    const std::size_t size = messages[i].msg_len, segment_size = read_control(messages[i].msg_hdr, envelope);
    datagrams_.push_back(
        {envelope, {static_cast<std::byte*>(in.data.iov_base), size}, segment_size != 0 ? segment_size : size});
  }
  // Looking for a second datagram delays the first, and a large one is best handled while it is in the cache.
  batch_ = count > 0 && datagrams_.back().bytes.size() < 2 * wire::kMaxPacketSize ? kMaxBatch : 1;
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
