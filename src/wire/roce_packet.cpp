#include "wire/roce_packet.hpp"

#include <array>

#include "wire/roce_opcodes.hpp"
#include "wire/words.hpp"

namespace verbena::wire {
namespace {

// The flags of the BTH's three words.
constexpr std::uint32_t kSolicited = 1U << 23, kMigReq = 1U << 22, kVersion = 0xfU << 16, kPadShift = 20;
constexpr std::uint32_t kBecn = 1U << 30;
constexpr std::uint32_t kAckReq = 1U << 31;

constexpr std::size_t pad_of(std::size_t payload_size) { return -payload_size % 4; }

void write_extensions(const Packet& packet, unsigned headers, WordWriter& out) {
  if (headers & header::kDeth) {
    out.word(packet.qkey);
    out.word(packet.source_qp & kMask24);
  }
  if (headers & header::kXrceth) out.word(packet.srq & kMask24);
  if (headers & (header::kReth | header::kAtomicEth)) {
    out.double_word(packet.address);
    out.word(packet.rkey);
  }
  if (headers & header::kReth) out.word(packet.dma_length);
  if (headers & header::kAtomicEth) {
    out.double_word(packet.swap_add);
    out.double_word(packet.compare);
  }
  if (headers & header::kAeth) out.word(std::uint32_t{packet.syndrome} << 24 | (packet.msn & kMask24));
  if (headers & header::kAtomicAckEth) out.double_word(packet.original);
  if (headers & header::kImmDt) out.raw(packet.immediate);
  if (headers & header::kIeth) out.word(packet.immediate);
  if (headers & header::kCnpReserved) out.raw(std::array<std::uint64_t, 2>{});
}

void read_extensions(WordReader& in, unsigned headers, Packet& packet) {
  if (headers & header::kDeth) {
    packet.qkey = in.word();
    packet.source_qp = in.word() & kMask24;
  }
  if (headers & header::kXrceth) packet.srq = in.word() & kMask24;
  if (headers & (header::kReth | header::kAtomicEth)) {
    packet.address = in.double_word();
    packet.rkey = in.word();
  }
  if (headers & header::kReth) packet.dma_length = in.word();
  if (headers & header::kAtomicEth) {
    packet.swap_add = in.double_word();
    packet.compare = in.double_word();
  }
  if (headers & header::kAeth) {
    const std::uint32_t aeth = in.word();
    packet.syndrome = static_cast<std::uint8_t>(aeth >> 24 & 0x7f);  // The top bit is reserved.
    packet.msn = aeth & kMask24;
  }
  if (headers & header::kAtomicAckEth) packet.original = in.double_word();
  if (headers & header::kImmDt) packet.immediate = in.raw<std::uint32_t>();
  if (headers & header::kIeth) packet.immediate = in.word();
}

}  // namespace

std::uint8_t opcode_of(const Packet& packet) { return kOpcodeOfKind[kind_of(packet)]; }

std::size_t packet_size(const Packet& packet, std::size_t payload_size) {
  return kLayouts[opcode_of(packet)].headers_size + payload_size + pad_of(payload_size) + kIcrcSize;
}

std::byte* encode(const Packet& packet, std::size_t payload_size, std::byte* to) {
  const std::uint32_t opcode = opcode_of(packet);
  const auto pad = static_cast<std::uint32_t>(pad_of(payload_size));
  WordWriter out{to};
  out.word(opcode << 24 | (packet.solicited ? kSolicited : 0) | (packet.mig_req ? kMigReq : 0) | pad << kPadShift |
           packet.pkey);
  out.word((packet.function == Function::congestion_notification ? kBecn : 0) | (packet.dest_qp & kMask24));
  out.word((packet.ack_req ? kAckReq : 0) | (packet.psn & kMask24));
  if (const unsigned headers = kLayouts[opcode].headers) write_extensions(packet, headers, out);
  // Zero the whole last word: the payload then overwrites all of it but the pad.
  if (pad != 0) WordWriter{out.position() + payload_size + pad - 4}.word(0);
  return out.position();
}

std::optional<ParsedPacket> parse(std::span<const std::byte> bytes) {
  std::optional<ParsedPacket> parsed;  // The only value returned, so that it is built in place.
  if (bytes.size() < kBthSize + kIcrcSize || bytes.size() % 4 != 0) return parsed;
  WordReader in{bytes.data()};
  const std::uint32_t first = in.word(), second = in.word(), third = in.word();
  const OpcodeLayout& layout = kLayouts[first >> 24];
  const std::size_t overhead = layout.headers_size + (first >> kPadShift & 3) + kIcrcSize;
  if (!layout.is_known || (first & kVersion) != 0 || bytes.size() < overhead + layout.min_payload ||
      bytes.size() > overhead + layout.max_payload) {
    return parsed;
  }
  parsed = ParsedPacket{.packet = {.service = layout.service,
                                   .function = layout.function,
                                   .is_first = layout.is_first,
                                   .is_last = layout.is_last,
                                   .extra = layout.extra,
                                   .solicited = (first & kSolicited) != 0,
                                   .mig_req = (first & kMigReq) != 0,
                                   .ack_req = (third & kAckReq) != 0,
                                   .pkey = static_cast<std::uint16_t>(first),
                                   .dest_qp = second & kMask24,
                                   .psn = third & kMask24},
                        .payload = bytes.subspan(layout.headers_size, bytes.size() - overhead)};
  if (layout.headers != 0) read_extensions(in, layout.headers, parsed->packet);
  return parsed;
}

}  // namespace verbena::wire
