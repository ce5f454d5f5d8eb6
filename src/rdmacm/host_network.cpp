#include "rdmacm/host_network.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "fabric/interfaces.hpp"
#include "os/fd.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::rdmacm {
namespace {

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

Result<IpAddress> source_on(const HostRoute& route, const IpAddress& destination,
                            const fabric::AddressTable& addresses) {
  IpAddress best;
  int best_fitness = 0;
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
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
  const os::Fd setting = os::open_fd("/proc/sys/net/ipv6/bindv6only", O_RDONLY);
  char value = '0';
  return setting && read(setting.get(), &value, 1) == 1 && value == '1';
}

}  // namespace verbena::rdmacm
