// What each opcode means and which headers it has: the tables behind the codec.
#pragma once

#include <array>

#include "wire/roce_packet.hpp"

namespace verbena::wire {

// The headers that may follow the BTH, in their order.
namespace header {
inline constexpr unsigned kDeth = 1, kXrceth = 2, kReth = 4, kAtomicEth = 8, kAeth = 16, kAtomicAckEth = 32,
                          kImmDt = 64, kIeth = 128, kCnpReserved = 256;
inline constexpr std::array<std::uint8_t, 9> kSizes = {8, 4, 16, 28, 4, 8, 4, 4, 16};
}  // namespace header

struct OpcodeLayout {
  bool is_known = false;
  Service service{};
  Function function{};
  bool is_first = false;
  bool is_last = false;
  Extra extra{};
  std::uint16_t headers = 0;
  std::uint16_t headers_size = kBthSize;
  std::uint16_t min_payload = 0;
  std::uint16_t max_payload = 0;
};

// A table index that is unique to the fields which an opcode determines, for a Packet or an OpcodeLayout.
inline constexpr std::size_t kKinds = 1 << 11;
constexpr std::size_t kind_of(const auto& packet) {
  return static_cast<std::size_t>(packet.service) << 3 | static_cast<std::size_t>(packet.function) << 4 |
         static_cast<std::size_t>(packet.extra) << 2 | std::size_t{packet.is_first} << 1 | std::size_t{packet.is_last};
}

namespace opcodes {

enum Position : std::uint8_t { middle, last, first, only };

// The low five bits of an opcode.
struct Operation {
  std::uint8_t code;
  Function function;
  Position position = only;
  unsigned headers = 0;
};

inline constexpr Operation kOperations[] = {
    {0x00, Function::send, first},
    {0x01, Function::send, middle},
    {0x02, Function::send, last},
    {0x03, Function::send, last, header::kImmDt},
    {0x04, Function::send, only},
    {0x05, Function::send, only, header::kImmDt},
    {0x06, Function::write, first, header::kReth},
    {0x07, Function::write, middle},
    {0x08, Function::write, last},
    {0x09, Function::write, last, header::kImmDt},
    {0x0a, Function::write, only, header::kReth},
    {0x0b, Function::write, only, header::kReth | header::kImmDt},
    {0x0c, Function::read_request, only, header::kReth},
    {0x0d, Function::read_response, first, header::kAeth},
    {0x0e, Function::read_response, middle},
    {0x0f, Function::read_response, last, header::kAeth},
    {0x10, Function::read_response, only, header::kAeth},
    {0x11, Function::acknowledge, only, header::kAeth},
    {0x12, Function::atomic_acknowledge, only, header::kAeth | header::kAtomicAckEth},
    {0x13, Function::compare_swap, only, header::kAtomicEth},
    {0x14, Function::fetch_add, only, header::kAtomicEth},
    {0x16, Function::send, last, header::kIeth},
    {0x17, Function::send, only, header::kIeth},
    {0x1d, Function::atomic_write, only, header::kReth},
};

constexpr OpcodeLayout layout_of(Service service, const Operation& operation, unsigned service_header) {
  OpcodeLayout layout{.is_known = true,
                      .service = service,
                      .function = operation.function,
                      .is_first = (operation.position & first) != 0,
                      .is_last = (operation.position & last) != 0,
                      .headers = static_cast<std::uint16_t>(operation.headers | service_header)};
  if (layout.headers & header::kImmDt) layout.extra = Extra::immediate;
  if (layout.headers & header::kIeth) layout.extra = Extra::invalidate;
  for (std::size_t bit = 0; bit < header::kSizes.size(); ++bit) {
    if (layout.headers >> bit & 1) layout.headers_size += header::kSizes[bit];
  }
  if (layout.function <= Function::write || layout.function == Function::read_response) {
    layout.max_payload = kMaxPayloadSize;
  }
  if (layout.function == Function::atomic_write) layout.min_payload = layout.max_payload = sizeof(std::uint64_t);
  return layout;
}

}  // namespace opcodes

inline constexpr std::array<OpcodeLayout, 256> kLayouts = [] {
  using namespace opcodes;
  std::array<OpcodeLayout, 256> layouts;
  const auto add = [&](Service service, const Operation& operation, unsigned service_header = 0) {
    layouts[static_cast<std::size_t>(service) | operation.code] = layout_of(service, operation, service_header);
  };
  for (const Operation& operation : kOperations) {
    const bool is_unreliable = operation.function <= Function::write && (operation.headers & header::kIeth) == 0;
    add(Service::rc, operation);
    add(Service::xrc, operation, Packet{.function = operation.function}.is_request() ? header::kXrceth : 0);
    if (is_unreliable) add(Service::uc, operation);
    if (is_unreliable && operation.function == Function::send && operation.position == only) {
      add(Service::ud, operation, header::kDeth);
    }
  }
  add(Service::cnp, {0x01, Function::congestion_notification}, header::kCnpReserved);
  add(Service::vendor, {0x00, Function::marker}, header::kDeth);
  add(Service::vendor, {0x01, Function::marker_echo}, header::kDeth);
  return layouts;
}();

// A kind that has no opcode gets one that every receiver drops.
inline constexpr std::array<std::uint8_t, kKinds> kOpcodeOfKind = [] {
  std::array<std::uint8_t, kKinds> table{};
  table.fill(0xff);
  for (std::size_t opcode = 0; opcode < kLayouts.size(); ++opcode) {
    if (kLayouts[opcode].is_known) table[kind_of(kLayouts[opcode])] = static_cast<std::uint8_t>(opcode);
  }
  return table;
}();

}  // namespace verbena::wire
