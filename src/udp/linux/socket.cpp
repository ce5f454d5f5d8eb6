#include "udp/socket.hpp"

#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>

#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"
#include "os/linux/newer_headers.hpp"
#include "wire/roce_flow.hpp"

namespace verbena::udp {
namespace {

// The kernel grants as much of it as net.core.rmem_max and wmem_max allow.
constexpr int kWantedBuffer = 4 << 20;
// That of a connected QP's packets, which then need no control message for it.
constexpr std::uint8_t kUsualTrafficClass = wire::ecn_capable(0);
// The control message that holds an IPv6 packet's traffic class and flow label. libc's headers lack it.
constexpr int kIpv6FlowInfo = 11;

template <class Value>
bool set_option(const os::Fd& fd, int level, int name, const Value& value) {
  return setsockopt(fd.get(), level, name, &value, sizeof value) == 0;
}

Result<os::Fd> open_socket(const IpAddress& address) {
  const int family = address.is_ipv4() ? AF_INET : AF_INET6;
  return os::make_fd("socket", ::socket, family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

ip_mreqn ipv4_request(const IpEndpoint& endpoint) {
  return {.imr_multiaddr = SocketAddress::of(endpoint).ipv4.sin_addr,
          .imr_ifindex = static_cast<int>(endpoint.interface_index)};
}

Status prepare_to_send(const os::Fd& fd, const IpEndpoint& endpoint) {
  const bool is_ipv4 = endpoint.address.is_ipv4();
  // IP_PMTUDISC_PROBE forbids fragmentation, and ignores the path MTU that ICMP reports, which anyone can forge.
  const int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
  if (!set_option(fd, level, is_ipv4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, IP_PMTUDISC_PROBE))
    return Error::from_errno("setsockopt");
  if (!set_option<int>(fd, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, kUsualTrafficClass))
    return Error::from_errno("setsockopt");
  // The other options may fail without harm.
  set_option<int>(fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, os::kUsualHopLimit);
  set_option(fd, SOL_SOCKET, SO_SNDBUF, kWantedBuffer);
  // Multicast leaves by the interface of its source address.
  if (is_ipv4) {
    set_option(fd, IPPROTO_IP, IP_MULTICAST_IF, ipv4_request(endpoint));
  } else {
    set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, endpoint.interface_index);
    set_option(fd, IPPROTO_IPV6, IPV6_AUTOFLOWLABEL, 0);
  }
  return {};
}

Status prepare_to_receive(const os::Fd& fd, bool is_ipv4, const config::WireOptions& wire_options) {
  if (!set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) return Error::from_errno("setsockopt");
  // The other options may fail without harm.
  const int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
  set_option(fd, level, is_ipv4 ? IP_RECVTOS : kIpv6FlowInfo, 1);
  set_option(fd, level, is_ipv4 ? IP_RECVTTL : IPV6_RECVHOPLIMIT, 1);
  set_option(fd, level, is_ipv4 ? IP_MULTICAST_ALL : IPV6_MULTICAST_ALL, 0);
  if (!is_ipv4) set_option(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);  // Adapters send no checksum.
  if (wire_options.offload) set_option(fd, SOL_UDP, UDP_GRO, 1);
  // The kernel doubles what it is asked for.
  set_option(fd, SOL_SOCKET, SO_RCVBUF,
             wire_options.receive_buffer != 0 ? wire_options.receive_buffer / 2 : kWantedBuffer);
  return {};
}

Status bind_to(const os::Fd& fd, const IpEndpoint& endpoint) {
  const auto address = SocketAddress::of(endpoint);
  return ::bind(fd.get(), &address.any, address.size()) == 0 ? Status{} : Error::from_errno("bind");
}

// What sendmmsg needs of one datagram.
class Outgoing {
 public:
  msghdr prepare(const OutgoingDatagram& datagram, bool with_label) {
    const wire::Envelope& envelope = datagram.envelope;
    to_ = SocketAddress::of({envelope.destination, envelope.destination_port, datagram.interface_index});
    data_ = {datagram.data, datagram.size};
    control_size_ = 0;
    if (datagram.segment_size < datagram.size) add<std::uint16_t>(SOL_UDP, UDP_SEGMENT, datagram.segment_size);
    // Restating the default would cost the kernel an allocation for the control messages.
    const bool names_hop_limit = envelope.hop_limit != 0 && envelope.hop_limit != default_hop_limit(envelope);
    if (envelope.destination.is_ipv4()) {
      if (envelope.traffic_class != kUsualTrafficClass) add<int>(IPPROTO_IP, IP_TOS, envelope.traffic_class);
      if (names_hop_limit) add<int>(IPPROTO_IP, IP_TTL, envelope.hop_limit);
    } else {
      if (envelope.traffic_class != kUsualTrafficClass) add<int>(IPPROTO_IPV6, IPV6_TCLASS, envelope.traffic_class);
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

// The send buffer fills if the network card is slower than this process. That is the only back-pressure that UDP has.
bool wait_for_room(int fd) {
  pollfd room{.fd = fd, .events = POLLOUT};
  timespec timeout{.tv_nsec = 5'000'000};
  return syscall(SYS_ppoll, &room, 1, &timeout, nullptr, 0) == 1;
}

struct Incoming {
  SocketAddress from;
  iovec data;
  alignas(cmsghdr) std::array<std::byte, 3 * CMSG_SPACE(sizeof(int))> control;
};

// Most reads poll for one datagram, and recvmsg is quicker at that than recvmmsg.
long receive_messages(int fd, std::span<mmsghdr> messages) {
  if (messages.size() > 1) return syscall(SYS_recvmmsg, fd, messages.data(), messages.size(), MSG_DONTWAIT, nullptr);
  const long size = syscall(SYS_recvmsg, fd, &messages[0].msg_hdr, MSG_DONTWAIT);
  messages[0].msg_len = static_cast<unsigned>(size);
  return size < 0 ? -1 : 1;
}

long send_messages(int fd, std::span<mmsghdr> messages) {
  if (messages.size() > 1) return syscall(SYS_sendmmsg, fd, messages.data(), messages.size(), MSG_DONTWAIT);
  return syscall(SYS_sendmsg, fd, &messages[0].msg_hdr, MSG_DONTWAIT) < 0 ? -1 : 1;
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

// Raw system calls here and in receive(), because libc's are cancellation points.
std::size_t send_batch(SendBatch batch, bool with_flow_labels) {
  const int fd = batch.front()->fd;
  std::array<Outgoing, kMaxSendBatch> outgoing;
  std::array<mmsghdr, kMaxSendBatch> messages;
  for (std::size_t i = 0; i < batch.size(); ++i) messages[i].msg_hdr = outgoing[i].prepare(*batch[i], with_flow_labels);
  std::size_t sent = 0;
  while (sent < batch.size()) {
    const long count = send_messages(fd, std::span{messages}.subspan(sent, batch.size() - sent));
    if (count < 0 && (errno != EAGAIN || !wait_for_room(fd))) break;
    sent += std::max(count, 0L);
  }
  return sent;
}

void Socket::receive(std::byte* buffers, std::size_t count, std::vector<IncomingDatagram>& into) const {
  std::array<Incoming, kMaxReceiveBatch> incoming;
  std::array<mmsghdr, kMaxReceiveBatch> messages;
  for (std::size_t i = 0; i < count; ++i) {
    Incoming& in = incoming[i];
    in.data = {buffers + i * kReceiveBufferSize, kReceiveBufferSize};
    messages[i].msg_hdr = {&in.from, sizeof in.from, &in.data, 1, in.control.data(), in.control.size()};
  }
  const long received = receive_messages(fd(), std::span{messages}.first(count));
  for (long i = 0; i < received; ++i) {
    const Incoming& in = incoming[i];
    wire::Envelope envelope{in.from.address(), endpoint_.address, in.from.port(), endpoint_.port};
    const std::size_t size = messages[i].msg_len, segment_size = read_control(messages[i].msg_hdr, envelope);
    const std::span bytes{static_cast<std::byte*>(in.data.iov_base), size};
    into.push_back({envelope, bytes, segment_size != 0 ? segment_size : size});
  }
}

Result<Socket> Socket::bind(const IpEndpoint& endpoint, const config::WireOptions& wire_options) {
  VERBENA_TRY_LET(fd, open_socket(endpoint.address));
  VERBENA_TRY(prepare_to_send(fd, endpoint));
  VERBENA_TRY(prepare_to_receive(fd, endpoint.address.is_ipv4(), wire_options));
  VERBENA_TRY(bind_to(fd, endpoint));
  return Socket{std::move(fd), endpoint};
}

// Not SO_REUSEPORT: that could join the group of a fabric whose own port this is, and upset its steering.
Result<Socket> Socket::bind_for_sending(const IpEndpoint& endpoint) {
  VERBENA_TRY_LET(fd, open_socket(endpoint.address));
  VERBENA_TRY(prepare_to_send(fd, endpoint));
  sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
  if (!set_option(fd, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &drop_all}) ||
      !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)) {
    return Error::from_errno("setsockopt");
  }
  VERBENA_TRY(bind_to(fd, endpoint));
  return Socket{std::move(fd), endpoint};
}

Result<Socket> Socket::join(const IpEndpoint& group, const config::WireOptions& wire_options) {
  VERBENA_TRY_LET(fd, open_socket(group.address));
  VERBENA_TRY(prepare_to_receive(fd, group.address.is_ipv4(), wire_options));
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);  // Members of a group may belong to different users.
  VERBENA_TRY(bind_to(fd, group));
  const bool has_joined = group.address.is_ipv4()
                              ? set_option(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, ipv4_request(group))
                              : set_option(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP,
                                           ipv6_mreq{std::bit_cast<in6_addr>(group.address), group.interface_index});
  if (!has_joined) return Error::from_errno("joining the IP multicast group");
  return Socket{std::move(fd), group};
}

// A kernel may accept the option and still send one large datagram.
bool Socket::can_segment_from(const IpEndpoint& endpoint) {
  constexpr int kSegment = 16;
  const os::NoCancellation no_cancellation;
  const Result<os::Fd> fd = open_socket(endpoint.address);
  auto self = SocketAddress::of({endpoint.address, 0, endpoint.interface_index});
  socklen_t size = self.size();
  std::array<char, 2 * kSegment> bytes{};
  if (!fd || ::bind(fd->get(), &self.any, size) != 0 || getsockname(fd->get(), &self.any, &size) != 0 ||
      connect(fd->get(), &self.any, size) != 0 || !set_option(*fd, SOL_UDP, UDP_SEGMENT, kSegment) ||
      send(fd->get(), bytes.data(), bytes.size(), 0) < 0) {
    return false;
  }
  pollfd arrival{.fd = fd->get(), .events = POLLIN};
  return poll(&arrival, 1, 100) == 1 && recv(fd->get(), bytes.data(), bytes.size(), 0) == kSegment;
}

std::uint32_t Socket::take_overflows() {
  std::array<std::uint32_t, SK_MEMINFO_VARS> figures{};
  socklen_t size = sizeof figures;
  if (getsockopt(fd(), SOL_SOCKET, SO_MEMINFO, figures.data(), &size) != 0) return 0;
  return figures[SK_MEMINFO_DROPS] - std::exchange(overflows_seen_, figures[SK_MEMINFO_DROPS]);
}

}  // namespace verbena::udp
