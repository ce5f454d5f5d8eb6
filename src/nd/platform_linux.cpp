#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstring>

#include "nd/platform.hpp"

namespace verbena::nd::platform {
namespace {

enum Source : std::uint32_t { kConnections, kCompletions, kDevice, kSourceCount };

Status add_to(const os::Fd& epoll, int fd, std::uint32_t events, std::uint32_t tag = 0) {
  epoll_event event{.events = events, .data = {.u32 = tag}};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0) return Error::from_errno("epoll_ctl");
  return {};
}

Status add_source(const os::Fd& epoll, int fd, Source source) {
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) return Error::from_errno("fcntl");
  return add_to(epoll, fd, EPOLLIN, source);
}

Status take(os::Fd& owner, int fd, const char* call) {
  if (fd < 0) return Error::from_errno(call);
  owner.reset(fd);
  return {};
}

void silence(const os::Fd& counter) {
  eventfd_t count = 0;
  eventfd_read(counter.get(), &count);
}

}  // namespace

std::int64_t this_process() { return getpid(); }

void prepare_fast_locks() { FastLock::enable_bias(); }

Result<std::vector<sockaddr_storage>> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return Error::from_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{first, freeifaddrs};
  std::vector<sockaddr_storage> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr && (entry->ifa_flags & IFF_UP) != 0 ? entry->ifa_addr->sa_family : 0;
    if (family != AF_INET && family != AF_INET6) continue;
    std::memcpy(&addresses.emplace_back(), entry->ifa_addr,
                family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  }
  return addresses;
}

Status Signals::open(rdma_event_channel& connections, ibv_comp_channel& completions, ibv_context& device) {
  for (os::Fd* epoll : {&sources_, &handle_}) VERBENA_TRY(take(*epoll, epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
  for (os::Fd* counter : {&interruption_, &flag_}) {
    VERBENA_TRY(take(*counter, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  }
  VERBENA_TRY(add_source(sources_, connections.fd, kConnections));
  VERBENA_TRY(add_source(sources_, completions.fd, kCompletions));
  VERBENA_TRY(add_source(sources_, device.async_fd, kDevice));
  VERBENA_TRY(add_to(handle_, sources_.get(), 0));
  return add_to(handle_, flag_.get(), EPOLLIN);
}

Signals::Ready Signals::ready() const {
  std::array<epoll_event, kSourceCount> events{};
  std::array<bool, kSourceCount> is_ready{};
  const int count = epoll_wait(sources_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) is_ready[events[i].data.u32] = true;
  return {is_ready[kConnections], is_ready[kCompletions], is_ready[kDevice]};
}

void Signals::sleep() const {
  std::array<pollfd, 2> watched{{{interruption_.get(), POLLIN}, {sources_.get(), POLLIN}}};
  if (poll(watched.data(), watched.size(), -1) > 0 && watched[0].revents != 0) silence(interruption_);
}

void Signals::interrupt() const { eventfd_write(interruption_.get(), 1); }

void Signals::show_events(bool shown) {
  if (std::exchange(shows_events_, shown) == shown) return;
  epoll_event event{.events = shown ? std::uint32_t{EPOLLIN} : 0};
  epoll_ctl(handle_.get(), EPOLL_CTL_MOD, sources_.get(), &event);
}

void Signals::raise_flag() {
  flag_is_raised_ = true;
  eventfd_write(flag_.get(), 1);  // Each time, for the sake of edge-triggered epoll.
}

void Signals::lower_flag() {
  if (std::exchange(flag_is_raised_, false)) silence(flag_);
}

}  // namespace verbena::nd::platform
