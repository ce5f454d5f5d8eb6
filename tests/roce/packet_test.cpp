// The codec against bytes written out independently, and against arbitrary ones.
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "roce/simulator/bytes.hpp"

namespace verbena::test {
namespace {

using wire::Extra;
using wire::Function;
using wire::Packet;
using wire::Service;

struct Specimen {
  Packet packet;
  const char* payload;
  const char* bytes;
};

TEST(RocePacket, HasTheSpecifiedLayouts) {
  constexpr std::uint64_t kAddress = 0xa1a2'a3a4'a5a6'a7a8;
  const Specimen specimens[] = {
      {{.solicited = true, .pkey = 0x8001, .dest_qp = 0x123456, .psn = 0xabcdef},
       "x",
       "04 b0 8001 00 123456 00 abcdef  78 000000"},
      {{.mig_req = true, .ack_req = true}, "", "04 40 ffff 00000000 80000000"},
      {{.is_first = false, .extra = Extra::invalidate, .immediate = 0x01020304},
       "xy",
       "16 20 ffff 00000000 00000000  01020304  7879 0000"},
      {{.service = Service::ud,
        .extra = Extra::immediate,
        .qkey = 0x80010000,
        .source_qp = 0x0a0b0c,
        .immediate = htobe32(0x01020304)},
       "xyz",
       "65 10 ffff 00000000 00000000  80010000 000a0b0c  01020304  78797a 00"},
      {{.service = Service::xrc,
        .function = Function::write,
        .extra = Extra::immediate,
        .srq = 0x515253,
        .immediate = htobe32(0x01020304),
        .rkey = 0xb1b2b3b4,
        .dma_length = 4,
        .address = kAddress},
       "wxyz",
       "ab 00 ffff 00000000 00000000  00515253  a1a2a3a4a5a6a7a8 b1b2b3b4 00000004  01020304  7778797a"},
      {{.function = Function::compare_swap, .rkey = 7, .address = kAddress, .swap_add = 0x51, .compare = 0xc0},
       "",
       "13 00 ffff 00000000 00000000  a1a2a3a4a5a6a7a8 00000007 0000000000000051 00000000000000c0"},
      {{.service = Service::xrc,
        .function = Function::atomic_acknowledge,
        .syndrome = 0x1f,
        .msn = 0x010203,
        .original = 9},
       "",
       "b2 00 ffff 00000000 00000000  1f 010203  0000000000000009"},
      {{.function = Function::read_response, .is_first = false, .is_last = false},
       "wxyz",
       "0e 00 ffff 00000000 00000000  7778797a"},
      {{.function = Function::atomic_write, .rkey = 7, .dma_length = 8, .address = kAddress},
       "12345678",
       "1d 00 ffff 00000000 00000000  a1a2a3a4a5a6a7a8 00000007 00000008  3132333435363738"},
      {{.service = Service::cnp, .function = Function::congestion_notification, .dest_qp = 0x118},
       "",
       "81 00 ffff 40000118 00000000  00000000000000000000000000000000"},
  };
  for (const auto& [packet, payload, text] : specimens) {
    const std::string bytes = from_hex(text) + from_hex("cccccccc");
    EXPECT_EQ(encoded(packet, payload), bytes) << text;
    const auto parsed = wire::parse(as_payload(bytes));
    ASSERT_TRUE(parsed) << text;
    EXPECT_TRUE(parsed->packet == packet) << text;
    EXPECT_EQ(as_text(parsed->payload), payload) << text;
  }
}

// The least and the most bytes between the BTH and the ICRC that are taken with this opcode, if any.
std::optional<std::pair<std::size_t, std::size_t>> accepted_sizes(unsigned opcode) {
  std::vector<std::byte> bytes(wire::kMaxPacketSize + 64);
  bytes[0] = static_cast<std::byte>(opcode);
  std::optional<std::pair<std::size_t, std::size_t>> sizes;
  for (std::size_t size = 0; size <= bytes.size(); size = size == 64 ? wire::kMaxPayloadSize : size + 1) {
    if (!wire::parse(std::span{bytes}.first(size))) continue;
    EXPECT_EQ(size % 4, 0);
    const std::size_t between = size - wire::kBthSize - wire::kIcrcSize;
    sizes = {sizes ? sizes->first : between, between};
  }
  return sizes;
}

TEST(RocePacket, IsTakenOnlyWithAKnownOpcodeAndAFittingSize) {
  // The bytes of headers for each operation, and whether a payload may follow.
  const std::map<unsigned, std::pair<std::size_t, bool>> operations = {
      {0x00, {0, true}},   {0x01, {0, true}},  {0x02, {0, true}},   {0x03, {4, true}},   {0x04, {0, true}},
      {0x05, {4, true}},   {0x06, {16, true}}, {0x07, {0, true}},   {0x08, {0, true}},   {0x09, {4, true}},
      {0x0a, {16, true}},  {0x0b, {20, true}}, {0x0c, {16, false}}, {0x0d, {4, true}},   {0x0e, {0, true}},
      {0x0f, {4, true}},   {0x10, {4, true}},  {0x11, {4, false}},  {0x12, {12, false}}, {0x13, {28, false}},
      {0x14, {28, false}}, {0x16, {4, true}},  {0x17, {4, true}},   {0x1d, {24, false}}};
  std::map<unsigned, std::pair<std::size_t, std::size_t>> expected = {{0x81, {16, 16}}, {0xc0, {8, 8}}, {0xc1, {8, 8}}};
  for (const auto& [code, form] : operations) {
    const auto sizes = [&form = form](std::size_t more) {
      return std::pair{form.first + more, form.first + more + (form.second ? wire::kMaxPayloadSize : 0)};
    };
    expected[code] = sizes(0);
    expected[0xa0 + code] = sizes(code >= 0x0d && code <= 0x12 ? 0 : 4);
    if (code <= 0x0b) expected[0x20 + code] = sizes(0);
    if (code == 0x04 || code == 0x05) expected[0x60 + code] = sizes(8);
  }
  decltype(expected) actual;
  for (unsigned opcode = 0; opcode < 256; ++opcode) {
    if (const auto sizes = accepted_sizes(opcode)) actual[opcode] = *sizes;
  }
  EXPECT_EQ(actual, expected);
}

TEST(RocePacket, IsRefusedWithAnotherVersionOrAPadThatIsNotThere) {
  for (const char* text : {"04 01 ffff 00000000 00000000 cccccccc", "04 10 ffff 00000000 00000000 cccccccc",
                           "11 30 ffff 00000000 00000000 1f000000 00000000 cccccccc"}) {
    EXPECT_FALSE(wire::parse(as_payload(from_hex(text)))) << text;
  }
}

TEST(RocePacket, IsParsedWithoutItsReservedBits) {
  const auto parsed = wire::parse(as_payload(from_hex("b1 00 ffff ff000001 7f000002  ac000003  cccccccc")));
  const Packet expected{
      .service = Service::xrc, .function = Function::acknowledge, .syndrome = 0x2c, .msn = 3, .dest_qp = 1, .psn = 2};
  EXPECT_TRUE(parsed && parsed->packet == expected);
}

TEST(RocePacket, WhateverIsParsedEncodesToTheSamePacket) {
  EXPECT_TRUE(rc::check([] {
    const std::size_t size = 4 * *rc::gen::oneOf(rc::gen::inRange(4, 14), rc::gen::inRange(4, 1040));
    std::string bytes{noise(size, *rc::gen::arbitrary<std::uint32_t>())};
    bytes[1] = static_cast<char>(bytes[1] & 0xf0);
    for (unsigned opcode = 0; opcode < 256; ++opcode) {
      bytes[0] = static_cast<char>(opcode);
      const auto parsed = wire::parse(as_payload(bytes));
      if (!parsed) continue;
      const std::string again = encoded(parsed->packet, as_text(parsed->payload));
      RC_ASSERT(again.size() == size && again.substr(0, 4) == bytes.substr(0, 4));
      const auto reparsed = wire::parse(as_payload(again));
      RC_ASSERT(reparsed && reparsed->packet == parsed->packet);
      RC_ASSERT(as_text(reparsed->payload) == as_text(parsed->payload));
    }
  }));
}

}  // namespace
}  // namespace verbena::test
