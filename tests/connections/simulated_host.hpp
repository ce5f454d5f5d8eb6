// A state machine on a host of its own, which owns 10.<number>.0.1 and, for alternate paths, 10.<number>.0.2.
#pragma once

#include <utility>
#include <vector>

#include "cm/machine.hpp"

namespace verbena::test {

class SimulatedHost : fabric::AddressTable {
 public:
  static constexpr std::uint8_t kMaxDepth = 16;

  static constexpr IpAddress address(std::uint8_t host, std::uint8_t index = 0) {
    return IpAddress::ipv4(10, host, 0, index + 1);
  }

  explicit SimulatedHost(std::uint8_t number, std::uint64_t seed = 0)
      : number_(number), machine_({0x1000U + number, 0, kMaxDepth, kMaxDepth, this}, {number, seed}) {}

  cm::Machine* operator->() { return &machine_; }

  ib_cm::Path path_to(const SimulatedHost& peer, std::uint8_t index = 0) const {
    return {cm::gid_of(address(number_, index)), cm::gid_of(address(peer.number_, index))};
  }

  std::vector<cm::Datagram> take_datagrams() {
    machine_.outputs().changed.clear();
    return std::exchange(machine_.outputs().datagrams, {});
  }
  std::deque<cm::QueuedEvent> take_events() { return std::exchange(machine_.outputs().events, {}); }

  static bool takes_all(ib_cm::Bytes) { return true; }

  std::uint32_t mtu = 4096;

 private:
  std::optional<fabric::GidEntry> entry(std::uint32_t index) const override {
    return index < 2 ? std::optional{fabric::GidEntry{address(number_, index)}} : std::nullopt;
  }
  std::optional<std::uint32_t> index_of(const IpAddress& wanted) const override {
    for (const std::uint8_t index : {0, 1}) {
      if (wanted == address(number_, index)) return index;
    }
    return std::nullopt;
  }
  bool owns(const IpAddress& wanted) const override { return index_of(wanted).has_value(); }
  std::uint32_t port_mtu() const override { return mtu; }

  std::uint8_t number_;
  cm::Machine machine_;
};

}  // namespace verbena::test
