#include "linux/stream/eligibility.hpp"

#include <rdma/rdma_cma.h>

#include <memory>
#include <vector>

#include "config/options.hpp"
#include "linux/stream/embedder.hpp"
#include "os/linux/descriptors.hpp"
#include "os/linux/proc_file.hpp"
#include "os/process.hpp"

namespace verbena::stream {
namespace {

constexpr std::size_t kMostGids = 1024;
constexpr auto kLongestRoundTrip = std::chrono::microseconds{250};

bool belongs_to_host(const IpAddress& address) {
  const SocketAddress name = SocketAddress::of({address});
  const os::Fd probe = os::fd_from(socket, name.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  return !probe || bind(probe.get(), &name.any, name.size()) == 0;
}

bool is_on_this_host(const IpAddress& peer, const IpAddress& local) {
  return peer.is_loopback() || peer == local || belongs_to_host(peer);
}

bool is_verbena(ibv_context* context) { return std::string_view{context->device->name}.starts_with("verbena"); }

using Devices = std::unique_ptr<ibv_context*, void (*)(ibv_context**)>;

std::optional<ibv_gid_entry> gid_entry_of(ibv_context* context, const IpAddress& address) {
  std::vector<ibv_gid_entry> table(kMostGids);
  table.resize(std::max<ssize_t>(ibv_query_gid_table(context, table.data(), table.size(), 0), 0));
  const auto found =
      std::ranges::find(table, address, [](const auto& entry) { return IpAddress::from_bytes(entry.gid.raw); });
  return found != table.end() ? std::optional{*found} : std::nullopt;
}

bool fabric_owns(ibv_context* context, const IpAddress& address) {
  return (address.is_loopback() && !fabric_has_addresses()) || gid_entry_of(context, address);
}

}  // namespace

bool fabric_has_addresses() { return !os::environment(config::variable_of("--address")).empty(); }

bool is_fabric_shared() { return !os::environment(config::variable_of("--share")).empty(); }

bool may_be_reachable(const IpAddress& peer, const IpAddress& local) {
  return embedder::policy().crosses_fabrics || is_fabric_shared() || is_on_this_host(peer, local);
}

bool is_slow_path(int fd, const tcp::Endpoints& endpoints) {
  return embedder::policy().avoids_slow_paths && tcp::shortest_round_trip(fd) > kLongestRoundTrip &&
         !is_on_this_host(endpoints.peer.address, endpoints.local.address);
}

std::optional<Reason> why_unreachable(const tcp::Endpoints& endpoints) {
  const Devices devices{rdma_get_devices(nullptr), rdma_free_devices};
  ibv_context* const device = devices ? *devices : nullptr;
  if (device == nullptr) return Reason::no_device;
  // Any user can ask a real adapter for a connection, so there is no fabric to stay within.
  if (!is_verbena(device))
    return embedder::policy().crosses_fabrics ? std::nullopt : std::optional{Reason::outside_fabric};
  const bool reaches_others = is_fabric_shared() || (embedder::policy().crosses_fabrics && fabric_has_addresses());
  if (fabric_owns(device, endpoints.local.address) && (reaches_others || fabric_owns(device, endpoints.peer.address))) {
    return std::nullopt;
  }
  return Reason::outside_fabric;
}

std::uint32_t scope_of(const IpAddress& local) {
  if (!local.is_link_local()) return 0;
  const Devices devices{rdma_get_devices(nullptr), rdma_free_devices};
  for (ibv_context** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
    if (const auto entry = gid_entry_of(*device, local)) return entry->ndev_ifindex;
  }
  return 0;
}

// liburing makes its system calls without the C library, so only the mappings show it.
bool may_use_io_uring() {
  constexpr auto kFreshFor = std::chrono::milliseconds{50};
  static os::Instant scanned_at;
  static bool has_found = false;
  if (has_found || os::Clock::now() - scanned_at < kFreshFor) return has_found;
  has_found = os::find_line("/proc/thread-self/maps", [](std::string_view line) {
    return line.find("[io_uring]") != line.npos || line.find("/liburing") != line.npos;
  });
  scanned_at = os::Clock::now();
  return has_found;
}

}  // namespace verbena::stream
