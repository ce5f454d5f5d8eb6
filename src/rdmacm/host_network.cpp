#include "rdmacm/host_network.hpp"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <span>

#include "os/fd.hpp"

namespace verbena::rdmacm {
namespace {

struct RouteRequest {
  nlmsghdr header;
  rtmsg route;
  rtattr attribute;
  std::array<std::uint8_t, 16> destination;
};

// The start of an answer. Of a route, only the type in the header matters.
struct RouteAnswer {
  nlmsghdr header;
  int negative_errno;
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

}  // namespace

Status check_route_to(const IpAddress& destination) {
  const os::Fd kernel{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)};
  const RouteRequest request = request_for(destination);
  RouteAnswer answer{};
  // The kernel has answered by the time that send() returns.
  const bool answered = kernel && send(kernel.get(), &request, request.header.nlmsg_len, 0) > 0 &&
                        recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer;
  if (!answered || answer.header.nlmsg_type != NLMSG_ERROR || answer.negative_errno == 0) return {};
  return Error{-answer.negative_errno, "the host has no route to {}", destination};
}

bool is_ipv6_only_by_default() {
  const os::Fd setting{open("/proc/sys/net/ipv6/bindv6only", O_RDONLY | O_CLOEXEC)};
  char value = '0';
  return setting && read(setting.get(), &value, 1) == 1 && value == '1';
}

}  // namespace verbena::rdmacm
