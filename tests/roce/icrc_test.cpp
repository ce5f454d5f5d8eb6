// The ICRC against an adapter's packet, and against its definition worked out bit by bit.
#include "wire/icrc.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "roce/simulator/bytes.hpp"
#include "wire/crc32.hpp"

namespace verbena::test {
namespace {

using wire::Envelope;

std::string network_headers(const Envelope& envelope, std::uint16_t identification, std::size_t size) {
  std::array<std::byte, wire::kMaxNetworkHeadersSize> room{};
  return std::string{as_text(std::span{room}.first(encode_network_headers(envelope, identification, size, room)))};
}

std::string icrc_by_definition(std::string headers, std::string packet) {
  const bool is_ipv4 = headers.size() == 28;
  for (const int at : is_ipv4 ? std::vector{1, 8, 10, 11, 26, 27} : std::vector{1, 2, 3, 7, 46, 47})
    headers[at] = '\xff';
  if (!is_ipv4) headers[0] = '\x6f';
  packet[4] = '\xff';
  std::uint32_t crc = ~0U;
  for (const char byte : std::string(8, '\xff') + headers + packet.substr(0, packet.size() - 4)) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0xedb8'8320 : 0);
  }
  const std::uint32_t stored = htole32(~crc);
  return {reinterpret_cast<const char*>(&stored), sizeof stored};
}

Envelope any_envelope(bool is_ipv4) {
  const auto any_address = [&] {
    const auto bytes = *rc::gen::arbitrary<std::array<std::uint8_t, 16>>();
    IpAddress ipv6{bytes};
    ipv6.bytes[0] = 0x20;
    return is_ipv4 ? IpAddress::ipv4(bytes[0], bytes[1], bytes[2], bytes[3]) : ipv6;
  };
  return {any_address(),
          any_address(),
          *rc::gen::arbitrary<std::uint16_t>(),
          *rc::gen::arbitrary<std::uint16_t>(),
          *rc::gen::inRange(0U, 1U << 20),
          *rc::gen::arbitrary<std::uint8_t>(),
          *rc::gen::arbitrary<std::uint8_t>()};
}

const Envelope kCaptured{IpAddress::ipv4(10, 0, 17, 1), IpAddress::ipv4(10, 0, 18, 1), 0, wire::kRocePort, 0, 0xc2, 64};
const Envelope kOverIpv6{IpAddress::ipv6_loopback(), {{0xfe, 0x80}}, 0xc001, wire::kRocePort, 0xabcde, 0x12, 0x34};

// A congestion notification of a ConnectX-4, as captured for scapy's tests.
TEST(Icrc, IsThatOfAnAdapter) {
  const std::string packet = from_hex("8100ffff 40000118 00000000") + std::string(16, '\0');
  EXPECT_EQ(network_headers(kCaptured, 0x718c, 32),
            from_hex("45c2003c 718c4000 40119161 0a001101 0a001201  000012b7 00280000"));
  EXPECT_EQ(sealed(kCaptured, 0x718c, packet + "icrc"), packet + from_hex("82fd002a"));
  EXPECT_EQ(verify(kCaptured, 0, as_payload(packet + from_hex("82fd002a"))), 0x718c);
}

TEST(Icrc, CoversAnIpv6HeaderOfThisForm) {
  EXPECT_EQ(network_headers(kOverIpv6, 7, 32), from_hex("612abcde 00281134 00000000000000000000000000000001"
                                                        "fe800000000000000000000000000000  c00112b7 00280000"));
}

TEST(Icrc, FollowsItsDefinition) {
  EXPECT_TRUE(rc::check([](bool is_ipv4, std::uint16_t identification, std::uint32_t which) {
    const Envelope envelope = any_envelope(is_ipv4);
    const std::size_t size = 4 * *rc::gen::oneOf(rc::gen::inRange(4, 50), rc::gen::inRange(4, 1035));
    const std::string packet = sealed(envelope, identification, std::string{noise(size, which)});
    RC_ASSERT(packet.substr(size - 4) == icrc_by_definition(network_headers(envelope, identification, size), packet));
    RC_ASSERT(verify(envelope, identification, as_payload(packet)) == identification);
  }));
}

TEST(Crc32, OfAnyLengthAndAlignmentIsThatOfItsBytesOneByOne) {
  const wire::Payload bytes = as_payload(noise(wire::kMaxPacketSize));
  for (const std::size_t start : {0, 1, 12, 31}) {
    std::uint32_t expected = 0x1234'5678;
    for (std::size_t size = 1; start + size <= bytes.size(); ++size) {
      expected = wire::crc32(expected, bytes.subspan(start + size - 1, 1));
      ASSERT_EQ(wire::crc32(0x1234'5678, bytes.subspan(start, size)), expected) << size << " bytes from " << start;
    }
  }
}

TEST(Icrc, GivesAwayEveryIdentificationAtEverySize) {
  constexpr std::size_t kLeast = wire::kBthSize + wire::kIcrcSize;
  for (std::uint32_t identification = 0; identification <= 0xffff; ++identification) {
    const std::size_t size = kLeast + identification % (wire::kMaxPacketSize - kLeast + 1);
    const std::string packet = sealed(kCaptured, identification, std::string{noise(size, identification)});
    ASSERT_EQ(verify(kCaptured, identification * 77, as_payload(packet)), identification) << size << " bytes";
  }
}

TEST(Icrc, NoticesEveryFlippedBitButThoseThatSwitchesSet) {
  for (const Envelope& envelope : {kCaptured, kOverIpv6}) {
    std::string packet = sealed(envelope, 5, std::string{noise(wire::kMaxPacketSize)});
    const std::span bytes = std::as_writable_bytes(std::span{packet});
    for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
      bytes[bit / 8] ^= std::byte{1} << bit % 8;
      EXPECT_EQ(verify(envelope, 5, bytes).has_value(), bit / 8 == 4) << "bit " << bit;
      bytes[bit / 8] ^= std::byte{1} << bit % 8;
    }
  }
}

TEST(Icrc, SurvivesARouterButNotNat) {
  for (const Envelope& sent : {kCaptured, kOverIpv6}) {
    const std::string packet = sealed(sent, 0, std::string{noise(64)});
    Envelope routed = sent, translated = sent, remapped = sent;
    routed.flow_label = routed.traffic_class = routed.hop_limit = 3;
    ++translated.source.bytes[15];
    ++remapped.source_port;
    EXPECT_TRUE(verify(routed, 0, as_payload(packet)));
    EXPECT_FALSE(verify(translated, 0, as_payload(packet)));
    EXPECT_FALSE(verify(remapped, 0, as_payload(packet)));
  }
}

}  // namespace
}  // namespace verbena::test
