#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "fabric/address_table.hpp"
#include "fabric/identity.hpp"

namespace verbena::fabric {

inline constexpr std::uint32_t kLoopbackInterface = 1;  // Its index in every network namespace.

// The port's GID table, as a value. The agent keeps the original, so that all processes agree on the indexes.
class GidTable {
 public:
  // The addresses in order, and then the first again until there are four, because programs hard-code 0, 1 and 3.
  static GidTable of(std::span<const GidEntry> addresses);

  // Frees the slots of addresses that have gone and gives free slots to new ones. The last slot always stays free.
  void follow(std::span<const GidEntry> addresses);

  std::optional<GidEntry> entry(std::uint32_t index) const;
  std::optional<std::uint32_t> index_of(const IpAddress& address) const;

  bool operator==(const GidTable&) const = default;

 private:
  std::array<GidEntry, kGidTableLength> slots_{};  // A free slot has the zero address.
};

// What a host-only fabric owns: 127.0.0.1, the host's other IPv4 addresses, ::1, and its other IPv6 addresses.
// Empty if the host's addresses cannot be listed.
std::optional<std::vector<GidEntry>> host_addresses();

// The table of a fabric that starts now.
GidTable initial_gid_table();

}  // namespace verbena::fabric
