// The port's GID table, as a value. The agent keeps the original, so that all processes agree on the indexes.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "config/identity.hpp"
#include "fabric/address_table.hpp"

namespace verbena::fabric {

inline constexpr std::uint32_t kMaxPortMtu = 4096;

class GidTable {
 public:
  enum class Loopback : std::uint32_t { whole, as_listed };  // Whether 127.0.0.1 stands for all of 127.0.0.0/8.

  // The addresses in order, and then the first again until there are four, because programs hard-code 0, 1 and 3.
  static GidTable of(std::span<const GidEntry> addresses, Loopback loopback = Loopback::whole);

  // Frees the slots of addresses that have gone and gives free slots to new ones. The last slot always stays free.
  void follow(std::span<const GidEntry> addresses);

  std::optional<GidEntry> entry(std::uint32_t index) const;
  std::optional<std::uint32_t> index_of(const IpAddress& address) const;
  std::vector<GidEntry> addresses() const;  // Each once, in order.
  bool has_entries_of(const GidTable& other) const { return slots_ == other.slots_; }

  std::uint32_t port_mtu() const { return port_mtu_; }
  void set_port_mtu(std::uint32_t bytes) { port_mtu_ = bytes; }

  bool operator==(const GidTable&) const = default;

 private:
  std::array<GidEntry, config::kGidTableLength> slots_{};  // A free slot has the zero address.
  Loopback loopback_ = Loopback::whole;
  std::uint32_t port_mtu_ = kMaxPortMtu;
};

}  // namespace verbena::fabric
