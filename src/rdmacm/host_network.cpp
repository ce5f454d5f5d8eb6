#include "rdmacm/host_network.hpp"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <span>

#include "fabric/interfaces.hpp"
#include "os/fd.hpp"

namespace verbena::rdmacm {
namespace {

struct RouteRequest {
  nlmsghdr header;
  rtmsg route;
  rtattr attribute;
  std::array<std::uint8_t, 16> destination;
};

struct RouteAnswer {
  nlmsghdr header;
  union {
    int negative_errno;
    rtmsg route;
  };
  std::array<std::uint8_t, 1024> attributes;
};

RouteRequest request_for(const IpAddress& destination) {
  const auto bytes = std::span{destination.bytes}.last(destination.is_ipv4() ? 4 : 16);
  RouteRequest request{};
  request.header.nlmsg_len = offsetof(RouteRequest, destination) + bytes.size();
  request.header.nlmsg_type = RTM_GETROUTE;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.route.rtm_family = destination.is_ipv4() ? AF_INET : AF_INET6;
  request.route.rtm_dst_len = bytes.size() * 8;
  request.attribute.rta_len = RTA_LENGTH(bytes.size());
  request.attribute.rta_type = RTA_DST;
  std::ranges::copy(bytes, request.destination.begin());
  return request;
}

HostRoute route_in(const RouteAnswer& answer, std::size_t size) {
  HostRoute route{.is_known = true, .stays_on_host = answer.route.rtm_type == RTN_LOCAL};
  auto rest = std::span{answer.attributes}.first(size - offsetof(RouteAnswer, attributes));
  for (rtattr item{}; rest.size() >= sizeof item;) {
    std::memcpy(&item, rest.data(), sizeof item);
    if (item.rta_len < sizeof item || item.rta_len > rest.size()) break;
    const auto value = rest.first(item.rta_len).subspan(sizeof item);
    if (item.rta_type == RTA_OIF && value.size() == sizeof route.interface_index) {
      std::memcpy(&route.interface_index, value.data(), value.size());
    } else if (item.rta_type == RTA_PREFSRC && value.size() <= sizeof route.preferred_source) {
      route.preferred_source = IpAddress::ipv4(0, 0, 0, 0);
      std::ranges::copy_backward(value, route.preferred_source.bytes.end());
    }
    rest = rest.subspan(std::min<std::size_t>(RTA_ALIGN(item.rta_len), rest.size()));
  }
  return route;
}

// Higher is better, and 0 will not do. An address on the loopback interface may be routed through any other.
int fitness(const fabric::GidEntry& source, const HostRoute& route, const IpAddress& destination) {
  if (source.address.is_ipv4() != destination.is_ipv4()) return 0;
  const bool stays_on_host = route.stays_on_host || destination.is_loopback();
  if (source.address.is_loopback() && !stays_on_host) return 0;
  if (source.address == route.preferred_source) return 3;
  if (source.interface_index == route.interface_index) return 2;
  return stays_on_host || !route.is_known || source.interface_index == fabric::kLoopbackInterface ? 1 : 0;
}

}  // namespace

Result<HostRoute> route_to(const IpAddress& destination) {
  const os::Fd kernel = os::Fd::from(socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  const RouteRequest request = request_for(destination);
  if (!kernel || send(kernel.get(), &request, request.header.nlmsg_len, 0) <= 0) return HostRoute{};
  // The kernel has answered by the time that send() returns.
  RouteAnswer answer{};
  const ssize_t size = recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT);
  if (size < static_cast<ssize_t>(offsetof(RouteAnswer, attributes))) return HostRoute{};
  if (answer.header.nlmsg_type == RTM_NEWROUTE) return route_in(answer, size);
  if (answer.header.nlmsg_type != NLMSG_ERROR || answer.negative_errno == 0) return HostRoute{};
  return Error{-answer.negative_errno, "the host has no route to {}", destination};
}

Result<IpAddress> source_on(const HostRoute& route, const IpAddress& destination,
                            const fabric::AddressTable& addresses) {
  IpAddress best;
  int best_fitness = 0;
  for (std::uint32_t index = 0; index < fabric::kGidTableLength; ++index) {
    const auto entry = addresses.entry(index);
    if (!entry || fitness(*entry, route, destination) <= best_fitness) continue;
    best = entry->address;
    best_fitness = fitness(*entry, route, destination);
  }
  if (best_fitness != 0) return best;
  return Error{ENODEV, "the host reaches {} from {}, but the fabric has no address there: add one with --address",
               destination, route.preferred_source};
}

bool is_ipv6_only_by_default() {
  const os::Fd setting = os::Fd::open("/proc/sys/net/ipv6/bindv6only", O_RDONLY);
  char value = '0';
  return setting && read(setting.get(), &value, 1) == 1 && value == '1';
}

}  // namespace verbena::rdmacm
