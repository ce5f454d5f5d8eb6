// The addresses that the port owns, and their places in its GID table. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>

#include "base/error.hpp"
#include "os/host_network.hpp"

namespace verbena::fabric {

using GidEntry = os::InterfaceAddress;

class AddressTable {
 public:
  virtual ~AddressTable() = default;

  // Empty for a free slot and beyond kGidTableLength. An address keeps its index for as long as it exists.
  virtual std::optional<GidEntry> entry(std::uint32_t index) const = 0;
  // The first index of `address`. In a host-only fabric all of 127.0.0.0/8 shares the index of 127.0.0.1.
  virtual std::optional<std::uint32_t> index_of(const IpAddress& address) const = 0;
  virtual bool owns(const IpAddress& address) const = 0;
  // Whether it is the fabric that answers for `address`, if anyone does. A shared fabric's members come and go with
  // their addresses, so it answers for all.
  virtual bool is_within_fabric(const IpAddress& address) const { return owns(address); }
  // In bytes, 256 to 4096: the largest that fits every interface of a networked fabric. It takes no lock.
  virtual std::uint32_t port_mtu() const = 0;
};

inline Error beyond_a_host_only_fabric(const IpAddress& peer) {
  return Error{ENODEV,
               "{} is no address of this fabric, which is host-only: to reach another host, run the programs on both "
               "with --address and their own host's IP address; containers of one host can --share a directory",
               peer};
}

}  // namespace verbena::fabric
