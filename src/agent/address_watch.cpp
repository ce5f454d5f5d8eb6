#include "agent/address_watch.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "fabric/interfaces.hpp"

namespace verbena::agent {
namespace {

os::Fd subscribe_to_address_changes() {
  os::Fd netlink{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE)};
  const sockaddr_nl groups{.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (netlink && bind(netlink.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) netlink.reset();
  return netlink;
}

}  // namespace

AddressWatch::AddressWatch(os::EventLoop& loop, const config::Settings& settings, std::function<void()> on_change)
    : settings_(settings), on_change_(std::move(on_change)), netlink_(subscribe_to_address_changes()) {
  if (const auto initial = fabric::initial_gid_table(settings)) table_ = *initial;
  if (!netlink_) return;
  // A notification only says that it is time to look, so none can be missed or misread.
  std::ignore = loop.watch(netlink_.get(), [this] {
    while (recv(netlink_.get(), nullptr, 0, 0) >= 0 || errno == ENOBUFS) {
    }
    follow_host(table_);
  });
}

void AddressWatch::inherit(const fabric::GidTable& table) {
  if (!std::exchange(has_inherited_, true)) follow_host(table);
}

void AddressWatch::follow_host(fabric::GidTable table) {
  fabric::follow_host(settings_, table);
  if (std::exchange(table_, table) != table) on_change_();
}

}  // namespace verbena::agent
