#include "udp/socket.hpp"

#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>

#include "base/socket_address.hpp"
#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"
#include "report/c_boundary.hpp"

namespace verbena::udp {
namespace {

// The kernel grants as much of it as net.core.rmem_max and wmem_max allow.
constexpr int kWantedBuffer = 4 << 20;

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
  // Probing ignores the path MTU that ICMP has reported, which anyone can forge.
  const int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
  if (!set_option(fd, level, is_ipv4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, IP_PMTUDISC_PROBE))
    return Error::from_errno("setsockopt");
  // It works without the rest.
  set_option<int>(fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, kUsualHopLimit);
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

Status prepare_to_receive(const os::Fd& fd, bool is_ipv4, const config::Instruments& instruments) {
  if (!set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) return Error::from_errno("setsockopt");
  // It works without the rest.
  const int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
  set_option(fd, level, is_ipv4 ? IP_RECVTOS : kIpv6FlowInfo, 1);
  set_option(fd, level, is_ipv4 ? IP_RECVTTL : IPV6_RECVHOPLIMIT, 1);
  set_option(fd, level, is_ipv4 ? IP_MULTICAST_ALL : IPV6_MULTICAST_ALL, 0);
  if (!is_ipv4) set_option(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);  // Adapters send no checksum.
  if (instruments.offload) set_option(fd, SOL_UDP, UDP_GRO, 1);
  // The kernel doubles what it is asked for.
  set_option(fd, SOL_SOCKET, SO_RCVBUF,
             instruments.receive_buffer != 0 ? instruments.receive_buffer / 2 : kWantedBuffer);
  return {};
}

Status bind_to(const os::Fd& fd, const IpEndpoint& endpoint) {
  const auto address = SocketAddress::of(endpoint);
  return ::bind(fd.get(), &address.any, address.size()) == 0 ? Status{} : Error::from_errno("bind");
}

}  // namespace

Result<Socket> Socket::bind(const IpEndpoint& endpoint, const config::Instruments& instruments) {
  VERBENA_TRY_LET(fd, open_socket(endpoint.address));
  VERBENA_TRY(prepare_to_send(fd, endpoint));
  VERBENA_TRY(prepare_to_receive(fd, endpoint.address.is_ipv4(), instruments));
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

Result<Socket> Socket::join(const IpEndpoint& group, const config::Instruments& instruments) {
  VERBENA_TRY_LET(fd, open_socket(group.address));
  VERBENA_TRY(prepare_to_receive(fd, group.address.is_ipv4(), instruments));
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);  // Members of a group may belong to different users.
  VERBENA_TRY(bind_to(fd, group));
  const bool has_joined = group.address.is_ipv4()
                              ? set_option(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, ipv4_request(group))
                              : set_option(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP,
                                           ipv6_mreq{std::bit_cast<in6_addr>(group.address), group.interface_index});
  if (!has_joined) return Error::from_errno("joining the IP multicast group");
  return Socket{std::move(fd), group};
}

Socket::Socket(os::Fd fd, const IpEndpoint& endpoint) : fd_(std::move(fd)), endpoint_(endpoint) { take_overflows(); }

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
