// The wire's layouts against byte offsets written out independently, and the decoder against arbitrary bytes.
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "connections/fuzz_target.hpp"
#include "connections/two_hosts.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::test {
namespace {

using testing::ElementsAre;

constexpr std::size_t kBody = wire::kMadSize - wire::kCmMessageSize;

class Layout : public testing::Test, public TwoHosts {
 protected:
  void look_at(const std::vector<cm::Datagram>& datagrams) { mad_ = wire::encode(datagrams.at(0).packet); }
  std::uint64_t header(std::size_t offset, std::size_t size = 1) const {
    std::uint64_t value = 0;
    for (const std::uint8_t byte : std::span{mad_}.subspan(offset, size)) value = value << 8 | byte;
    return value;
  }
  std::uint64_t at(std::size_t offset, std::size_t size = 1) const { return header(kBody + offset, size); }

  static constexpr std::array<std::uint8_t, 2> kData{0xd1, 0xd2};
  static constexpr std::array<std::uint8_t, 3> kInformation{0xa1, 0xa2, 0xa3};

  ib_cm::Path odd_path() const {
    const ib_cm::Path ends = client.path_to(server, 1);
    return {ends.local, ends.remote, 0xabcde, 0x71, 0x72, 9, 0x13};
  }

 private:
  wire::Mad mad_{};
};

TEST_F(Layout, OfReq) {
  look_at(to_server(ib_cm::Req{kService,
                               client.path_to(server),
                               odd_path(),
                               0x123456,
                               IBV_QPT_UC,
                               IBV_MTU_2048,
                               3,
                               4,
                               5,
                               6,
                               true,
                               true,
                               0x15,
                               0x16,
                               13,
                               {0xe1e2e3, 0xf1f2f3f4},
                               kData}));
  EXPECT_EQ(header(0, 4), 0x01'07'02'03);
  EXPECT_EQ(header(16, 2), 0x10);
  EXPECT_EQ(header(20, 4), 0xf1f2f3f4);
  EXPECT_EQ(at(5, 3), 0xe1e2e3);
  EXPECT_EQ(at(8, 8), kService);
  EXPECT_EQ(at(16, 8), 0x1001);
  EXPECT_EQ(at(32, 4), 0x123456'03);
  EXPECT_EQ(at(39), 4);
  EXPECT_EQ(at(43), 0x15 << 3 | 1 << 1 | 1);
  EXPECT_EQ(at(47), 0x16 << 3 | 5);
  EXPECT_EQ(at(48, 2), 0xffff);
  EXPECT_EQ(at(50), 4 << 4 | 6);
  EXPECT_EQ(at(51), 13 << 4 | 1 << 3);
  EXPECT_EQ(at(52, 4), 0xffff'ffff);
  EXPECT_EQ(at(52 + 4 + 10, 6), 0xffff'0a01'0001);
  EXPECT_EQ(at(96 + 20 + 10, 6), 0xffff'0a02'0002);
  EXPECT_EQ(at(96 + 36, 8), 0xabcde'000'71'72'90'98);
  EXPECT_EQ(at(140, 3), 0xd1d200);
}

TEST_F(Layout, OfRepRtuDreqAndDrep) {
  look_at(to_server(req()));
  const std::uint64_t client_id = at(0, 4);
  const std::uint64_t transaction = header(8, 8);
  look_at(to_client(ib_cm::Rep{0x654321, 7, 8, 5, false, true, true, {0xe1e2e3, 9}, kData}));
  EXPECT_EQ(header(8, 8), transaction);
  EXPECT_EQ(header(16, 2), 0x13);
  EXPECT_EQ(at(4, 4), client_id);
  EXPECT_EQ(at(12, 8), 0x654321'e1'000000'e2);
  EXPECT_EQ(at(20, 3), server->qp_attributes(passive, IBV_QPS_RTR)->values.rq_psn);
  EXPECT_EQ(at(23, 5), 0xe3'07'08'05'b0);
  EXPECT_EQ(at(28, 8), 0x1002);
  EXPECT_EQ(at(36, 2), 0xd1d2);
  look_at(to_server(ib_cm::Rtu{kData}));
  EXPECT_THAT((std::array{header(16, 2), at(0, 4), at(8, 2)}), ElementsAre(0x14, client_id, 0xd1d2));
  look_at(to_server(ib_cm::Dreq{kData}));
  EXPECT_THAT((std::array{header(16, 2), at(8, 3), at(12, 2)}), ElementsAre(0x15, 0x654321, 0xd1d2));
  const std::uint64_t dreq_transaction = header(8, 8);
  look_at(to_client(ib_cm::Drep{kData}));
  EXPECT_THAT((std::array{header(16, 2), header(8, 8), at(8, 2)}), ElementsAre(0x16, dreq_transaction, 0xd1d2));
}

TEST_F(Layout, OfMraAndRej) {
  to_server(req());
  to_client(ib_cm::Rep{.qp_number = kServerQp});
  look_at(to_server(ib_cm::Mra{.service_timeout = 0x19, .private_data = kData}));
  EXPECT_THAT((std::array{header(16, 2), at(8, 4)}), ElementsAre(0x11, 0x40'c8'd1d2));
  look_at(to_server(ib_cm::Rej{ib_cm::RejectReason::invalid_alternate_flow_label, kInformation, kData}));
  EXPECT_THAT((std::array{header(16, 2), at(8, 7), at(84, 2)}), ElementsAre(0x12, 0x40'06'0021'a1a2a3, 0xd1d2));
}

TEST_F(Layout, OfLapAndApr) {
  connect(req());
  look_at(to_server(ib_cm::Lap{odd_path(), kData}));
  EXPECT_THAT((std::array{header(16, 2), at(12, 4), at(24 + 12, 4), at(40 + 12, 4), at(56, 8), at(64, 2)}),
              ElementsAre(0x19, kServerQp << 8 | 20 << 3, 0x0a01'0002, 0x0a02'0002, 0xabcde'0'71'72'00'90'98, 0xd1d2));
  look_at(to_client(ib_cm::Apr{ib_cm::AprStatus::invalid_service_level, kInformation, kData}));
  EXPECT_THAT((std::array{header(16, 2), at(8, 7), at(84, 2)}), ElementsAre(0x1a, 0x03'0d'0000'a1a2a3, 0xd1d2));
}

TEST_F(Layout, OfSidr) {
  look_at(to_server(ib_cm::SidrReq{.service_id = kService, .path = client.path_to(server), .private_data = kData}));
  EXPECT_THAT((std::array{header(16, 2), at(4, 2), at(8, 8), at(16, 2)}), ElementsAre(0x17, 0xffff, kService, 0xd1d2));
  const std::uint64_t request_id = at(0, 4);
  look_at(
      to_client(ib_cm::SidrRep{ib_cm::SidrStatus::redirect, 0x654321, 0x01234567, {0xe1e2e3}, kInformation, kData}));
  EXPECT_THAT((std::array{header(16, 2), at(0, 4), at(4, 8), at(12, 8), at(20, 7), at(96, 2)}),
              ElementsAre(0x18, request_id, 0x04'03'e2e3'654321'e1, kService, 0x01234567'a1a2a3, 0xd1d2));
}

TEST(RdmaCmHeader, HoldsAnIpv4AddressBehindZeros) {
  const wire::RdmaCmHeader header{IpAddress::ipv4(10, 0, 0, 1), IpAddress::ipv4(10, 0, 0, 2), 0x1234};
  EXPECT_THAT(wire::encode(header), ElementsAre(0, 0x40, 0x12, 0x34, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0, 1, 0,
                                                0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0, 2));
}

std::vector<std::uint8_t> any_bytes(std::size_t size) {
  return *rc::gen::container<std::vector<std::uint8_t>>(size, rc::gen::resize(100, rc::gen::arbitrary<std::uint8_t>()));
}

TEST(RdmaCmHeader, SurvivesTheWire) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<std::uint8_t> b = any_bytes(35);
    const auto address = [&](std::size_t at) {
      return b[34] % 2 != 0 ? IpAddress::from_bytes(&b[at]) : IpAddress::ipv4(b[at], b[at + 1], b[at + 2], b[at + 3]);
    };
    const wire::RdmaCmHeader header{address(0), address(16), static_cast<std::uint16_t>(b[32] << 8 | b[33])};
    const auto bytes = wire::encode(header);
    RC_ASSERT(*wire::decode_rdma_cm_header(bytes) == header);
    RC_ASSERT(!wire::decode_rdma_cm_header(std::span{bytes}.first(*rc::gen::inRange<std::size_t>(0, bytes.size()))));
  }));
}

// A CM message of any kind with any contents, whose length fields are in range.
std::vector<std::uint8_t> any_message() {
  std::vector<std::uint8_t> mad{1, 7, 2, 3, 0, 0, 0, 0};
  std::ranges::copy(any_bytes(wire::kMadSize - mad.size()), std::back_inserter(mad));
  mad[16] = mad[18] = mad[19] = 0;
  mad[17] = *rc::gen::resize(100, rc::gen::inRange<std::uint8_t>(0x10, 0x1b));
  for (const std::size_t length : {5, 8, 9}) mad[kBody + length] %= 73;
  return mad;
}

TEST(Decoder, KeepsEveryByteOfAMessage) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<std::uint8_t> mad = any_message();
    const auto packet = wire::decode(mad);
    RC_ASSERT(packet && std::ranges::equal(wire::encode(*packet), mad));
  }));
}

TEST(Decoder, RefusesAnotherSizeClassOrVersion) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::uint8_t> mad = any_message();
    RC_ASSERT(!wire::decode(std::span{mad}.first(*rc::gen::inRange<std::size_t>(0, mad.size()))));
    mad[*rc::gen::element(0, 1, 2, 3, 16)] ^= *rc::gen::nonZero<std::uint8_t>();
    RC_ASSERT(!wire::decode(mad));
  }));
}

TEST(Decoder, RefusesInformationLongerThanItsField) {
  wire::Rej rej{};
  rej.information_length.set(73);
  for (const wire::CmMessage& message : std::initializer_list<wire::CmMessage>{
           rej, wire::Apr{.information_length = {73}}, wire::SidrRep{.information_length = {73}}}) {
    EXPECT_FALSE(wire::decode(wire::encode({message})));
  }
}

TEST(FuzzTarget, SurvivesArbitraryMessages) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::uint8_t> input;
    for (int count = 0; count < 6; ++count) std::ranges::copy(any_message(), std::back_inserter(input));
    RC_ASSERT(LLVMFuzzerTestOneInput(input.data(), input.size()) == 0);
  }));
}

}  // namespace
}  // namespace verbena::test
