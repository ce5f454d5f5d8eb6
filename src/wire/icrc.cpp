#include "wire/icrc.hpp"

#include <cstring>

#include "base/byte_order.hpp"
#include "wire/crc32.hpp"
#include "wire/ip_header.hpp"
#include "wire/roce_packet.hpp"
#include "wire/words.hpp"

namespace verbena::wire {
namespace {

constexpr std::uint32_t kIpv4Size = 20, kUdpSize = 8;
constexpr std::size_t kIdentificationAt = 4, kBthCongestionAt = 4;
constexpr std::uint32_t kCrcOfEightOnes = 0x2144'df1c;  // The ICRC starts with 8 bytes of ones in place of the LRH.

// The variant fields, which routers may change, and which the ICRC takes as all ones.
struct VariantFields {
  std::uint32_t traffic_class = 0xff;
  std::uint32_t flow_label = 0xf'ffff;
  std::uint32_t hop_limit = 0xff;
  std::uint32_t checksum = 0xffff;
};

[[gnu::always_inline]] inline void write_network_headers(const Envelope& envelope, const VariantFields& variant,
                                                         std::uint32_t identification, std::size_t size,
                                                         WordWriter& out) {
  const auto udp_length = static_cast<std::uint32_t>(kUdpSize + size);
  if (envelope.source.is_ipv4()) {
    out.word(0x45U << 24 | variant.traffic_class << 16 | (kIpv4Size + udp_length));
    out.word(identification << 16 | kDontFragment);
    out.word(variant.hop_limit << 24 | kUdpProtocol << 16 | variant.checksum);
    out.raw(WordReader{std::as_bytes(std::span{envelope.source.bytes}).last<4>().data()}.raw<std::uint32_t>());
    out.raw(WordReader{std::as_bytes(std::span{envelope.destination.bytes}).last<4>().data()}.raw<std::uint32_t>());
  } else {
    out.word(6U << 28 | variant.traffic_class << 20 | variant.flow_label);
    out.word(udp_length << 16 | kUdpProtocol << 8 | variant.hop_limit);
    out.raw(envelope.source.bytes);
    out.raw(envelope.destination.bytes);
  }
  out.word(std::uint32_t{envelope.source_port} << 16 | envelope.destination_port);
  out.word(udp_length << 16 | variant.checksum);
}

void fill_ipv4_checksum(std::byte* header) {
  WordReader in{header};
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < kIpv4Size / 4; ++i) sum += in.word();
  WordWriter{header + offsetof(Ipv4Header, checksum)}.raw(big_endian16(internet_checksum(sum)));
}

std::uint32_t icrc_of(const Envelope& envelope, std::uint16_t identification, std::span<const std::byte> packet) {
  // A call costs more than a short copy, so a small packet goes whole behind the masked headers.
  constexpr std::size_t kCopiedWhole = 128;
  std::array<std::byte, kMaxNetworkHeadersSize + kCopiedWhole> masked;
  WordWriter out{masked.data()};
  write_network_headers(envelope, VariantFields{}, identification, packet.size(), out);
  const std::size_t covered = packet.size() - kIcrcSize;
  const std::size_t copied = covered <= kCopiedWhole ? covered : kBthSize;
  std::memcpy(out.position(), packet.data(), copied);
  out.position()[kBthCongestionAt] = std::byte{0xff};
  return crc32(crc32(kCrcOfEightOnes, {masked.data(), out.position() + copied}), packet.first(covered).subspan(copied));
}

constexpr std::size_t bytes_from_identification(std::size_t packet_size) {
  return kIpv4Size - kIdentificationAt + kUdpSize + packet_size - kIcrcSize;
}

// Multiplying by entry n runs the CRC backwards over n zero bytes.
constexpr auto kRewind = [] {
  std::array<std::uint32_t, bytes_from_identification(kMaxPacketSize) + 1> table{};
  std::uint32_t power = crc::kOne;
  for (std::uint32_t& entry : table) {
    entry = power;
    for (int bit = 0; bit < 8; ++bit) power = crc::over_x(power);
  }
  return table;
}();

}  // namespace

std::size_t encode_network_headers(const Envelope& envelope, std::uint16_t identification, std::size_t size,
                                   std::span<std::byte, kMaxNetworkHeadersSize> to) {
  const VariantFields actual{envelope.traffic_class, envelope.flow_label & VariantFields{}.flow_label,
                             envelope.hop_limit, 0};
  WordWriter out{to.data()};
  write_network_headers(envelope, actual, identification, size, out);
  if (envelope.source.is_ipv4()) fill_ipv4_checksum(to.data());
  return out.position() - to.data();
}

void seal(const Envelope& envelope, std::uint16_t identification, std::span<std::byte> packet) {
  WordWriter{packet.last<kIcrcSize>().data()}.raw(icrc_of(envelope, identification, packet));  // Little-endian.
}

std::optional<std::uint16_t> verify(const Envelope& envelope, std::uint16_t likely, std::span<const std::byte> packet) {
  const std::uint32_t received = WordReader{packet.last<kIcrcSize>().data()}.raw<std::uint32_t>();
  const std::uint32_t difference = received ^ icrc_of(envelope, likely, packet);
  if (difference == 0) return likely;
  if (!envelope.source.is_ipv4()) return std::nullopt;
  // A CRC is linear. If only the identification differs, the difference run back to that field lies within it.
  const std::uint32_t at_field = crc::product(difference, kRewind[bytes_from_identification(packet.size())]);
  if (at_field > 0xffff) return std::nullopt;
  return static_cast<std::uint16_t>(likely ^ (at_field << 8 | at_field >> 8));
}

}  // namespace verbena::wire
