// Datagrams that the test makes by hand and sends from other loopback addresses, to a process of its own fabric.
#include <arpa/inet.h>

#include <filesystem>
#include <fstream>

#include "roce/simulator/bytes.hpp"
#include "support/tables.hpp"

namespace verbena::test {
namespace {

std::uint16_t fabric_port() {
  const char* chosen = std::getenv("VERBENA_UDP_PORT");
  return chosen != nullptr ? std::stoi(chosen) : wire::kRocePort;
}

// A host at 127.0.0.`number` that is only a socket.
class Stranger {
 public:
  explicit Stranger(std::uint8_t number)
      : envelope{IpAddress::ipv4(127, 0, 0, number), IpAddress::ipv4_loopback(), fabric_port(), fabric_port()} {
    const sockaddr_in own = address_at(number);
    must(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own));
  }

  // Under any identification, as the receiver cannot see the real one.
  std::string sealed(const wire::Packet& packet, std::string_view payload = {}) const {
    return test::sealed(envelope, 0x1234, encoded(packet, payload));
  }

  void send(std::string_view bytes) const {
    const sockaddr_in to = address_at(1);
    const auto* name = reinterpret_cast<const sockaddr*>(&to);
    must(sendto(socket_.get(), bytes.data(), bytes.size(), 0, name, sizeof to) < 0 ? -1 : 0);
  }

  wire::Packet next_packet() const {
    std::array<std::byte, wire::kMaxPacketSize> room{};
    if (!is_readable(socket_.get(), kPatience)) give_up("no packet came");
    const auto parsed = wire::parse(std::span{room}.first(recv(socket_.get(), room.data(), room.size(), 0)));
    if (!parsed) give_up("a malformed packet came");
    return parsed->packet;
  }
  bool has_packet() const { return is_readable(socket_.get()); }

  const wire::Envelope envelope;

 private:
  static sockaddr_in address_at(std::uint8_t number) {
    return {.sin_family = AF_INET, .sin_port = htons(fabric_port()), .sin_addr = {htonl(0x7f00'0000 + number)}};
  }

  os::Fd socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

// The target is in a child, which leaves its counters in a file as it ends.
class Strangers : public testing::Test {
 protected:
  Strangers() { std::filesystem::remove(counters_path_); }

  std::uint64_t counted(const std::string& name) {
    pair.reset();
    child_.reset();
    std::string line;
    std::getline(std::ifstream{counters_path_}, line);
    const std::size_t at = line.find('"' + name + "\":");
    if (at == std::string::npos) give_up("there is no counter " + name + " in: " + line);
    return std::stoull(line.substr(at + name.size() + 3));
  }

  // Connects the target to `peer` and not to its partner.
  void connect_to(const Stranger& peer) {
    target().path.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(peer.envelope.source);
    target().advance_to(IBV_QPS_RTS);
  }

  End& target() { return pair->b; }
  // The next that the target expects from a peer that has sent nothing, with the right key.
  wire::Packet write_of(std::uint32_t length) {
    return {.function = wire::Function::write,
            .ack_req = true,
            .dest_qp = target().card.qp_num,
            .psn = target().path.rq_psn,
            .rkey = target().card.region.rkey,
            .dma_length = length,
            .address = target().card.region.address};
  }

  std::string malformed(std::mt19937& random);
  void flood(std::size_t count);

  const Stranger stranger{9};

 private:
  std::string counters_path_ = std::filesystem::temp_directory_path() / ("counters-" + std::to_string(getpid()));
  // Started first, so that the agent does not take on the child's settings.
  Owned<ibv_context> context_ = open_device();
  std::optional<Child> child_{std::vector{"VERBENA_TESTING=counters=" + counters_path_}};

 protected:
  std::optional<Pair> pair = unconnected({}, &*child_);
};

// Each names the target's QP, so that it is that process which must drop it.
std::string Strangers::malformed(std::mt19937& random) {
  const std::size_t length = 4 * (random() % 16);
  std::string bytes = stranger.sealed(write_of(length), noise(length, random()));
  const std::string destination = bytes.substr(5, 3);
  switch (random() % 7) {
    case 0: bytes.resize(8 + random() % 24); break;                                 // Cut within its headers.
    case 1: bytes.resize(bytes.size() + 1 + random() % 3); break;                   // Not whole words.
    case 2: bytes[0] = static_cast<char>(0x40 + random() % 32); break;              // Reliable datagram.
    case 3: bytes[1] = static_cast<char>(1 + random() % 15); break;                 // Another version.
    case 4: bytes[8 + random() % (bytes.size() - 8)] ^= 1 << random() % 7; break;   // One bit off.
    case 5: bytes.resize(random() % 64 == 0 ? 4200 + random() % 4000 : 30); break;  // Mostly short, at times too long.
    default: bytes = noise(8 + random() % 120, random()), bytes[1] = static_cast<char>(bytes[1] & 0xf0);
  }
  return bytes.replace(5, 3, destination);
}

// A message passes through the same socket after each burst, so none is lost to a full one.
void Strangers::flood(std::size_t count) {
  constexpr std::size_t kBurst = 100, kMessage = 1500;
  const auto& [a, b] = *pair;
  bring_up(a, b);
  std::mt19937 random{1};
  std::size_t offset = 0;
  for (std::size_t sent = 0; sent < count; sent += kBurst) {
    offset = random() % (8 * kKiB);
    Request write = a.request(IBV_WR_RDMA_WRITE, kMessage), read = a.request(IBV_WR_RDMA_READ, kMessage);
    write.sges = {a.sge(static_cast<std::int64_t>(offset), kMessage)};
    read.sges = {a.sge(16 * kKiB, kMessage)};
    for (std::size_t i = 0; i < kBurst; ++i) {
      if (i == kBurst / 2) a.post(write);
      stranger.send(malformed(random));
    }
    ASSERT_THAT(a.sent(), Completes(kRequestId));
    ASSERT_EQ(a.perform(read), IBV_WC_SUCCESS);
    ASSERT_TRUE(a.bytes(16 * kKiB, kMessage) == a.original(offset, kMessage));
  }
  EXPECT_TRUE(b.is_untouched_but({{0, a.original(offset, kMessage)}}));
  EXPECT_TRUE(delivers(b, a));
  EXPECT_THAT(b.events(), testing::IsEmpty());
  EXPECT_FALSE(stranger.has_packet());
  // One random datagram in 65,536 that parses has a right ICRC, and then a wrong P_Key.
  const std::uint64_t dropped = counted("dropped_malformed") + counted("dropped_icrc") + counted("dropped_pkey");
  EXPECT_LE(dropped, count);
  EXPECT_GE(dropped + counted("dropped_socket_full"), count);
  EXPECT_GT(counted("dropped_malformed"), count / 2);
  EXPECT_GT(counted("dropped_icrc"), count / 10);
}

TEST_F(Strangers, CannotHarmAConnectionWithThousandsOfMalformedDatagrams) { flood(10'000); }

using ManyStrangers = Strangers;

TEST_F(ManyStrangers, CannotHarmAConnectionWithAMillionMalformedDatagrams) { flood(1'000'000); }

TEST_F(Strangers, AreIgnoredThoughTheyKnowAllThatThePeerKnows) {
  const Stranger peer{8};
  connect_to(peer);
  wire::Packet write = write_of(8), read = write, spoiled = write;
  read.function = wire::Function::read_request;
  spoiled.rkey ^= kKeySpoiler;
  stranger.send(stranger.sealed(write, "stranger"));
  stranger.send(stranger.sealed(read));
  stranger.send(stranger.sealed(spoiled, "stranger"));
  write.address += 8;
  peer.send(peer.sealed(write, "the peer"));
  EXPECT_EQ(peer.next_packet().syndrome, wire::syndrome::kAckWithoutCredits);
  EXPECT_TRUE(target().is_untouched_but({{8, "the peer"}}));
  EXPECT_FALSE(stranger.has_packet());
  EXPECT_EQ(counted("dropped_wrong_source"), 3);
}

TEST_F(Strangers, CannotAnswerInThePeersPlace) {
  const Stranger peer{8};
  connect_to(peer);
  target().post(target().request(IBV_WR_RDMA_READ));
  const wire::Packet data{
      .function = wire::Function::read_response, .dest_qp = target().card.qp_num, .psn = peer.next_packet().psn};
  stranger.send(stranger.sealed(data, "stranger"));
  peer.send(peer.sealed(data, "the peer"));
  EXPECT_THAT(target().sent(), Completes(kRequestId));
  EXPECT_TRUE(target().is_untouched_but({{0, "the peer"}}));
  EXPECT_EQ(counted("dropped_wrong_source"), 1);
}

TEST_F(Strangers, AsThePeerCannotOverrunAReadWithALongResponse) {
  connect_to(stranger);
  target().post(target().request(IBV_WR_RDMA_READ));
  const wire::Packet data{
      .function = wire::Function::read_response, .dest_qp = target().card.qp_num, .psn = stranger.next_packet().psn};
  stranger.send(stranger.sealed(data, noise(1024)));
  EXPECT_THAT(target().sent(), Completes(kRequestId, IBV_WC_BAD_RESP_ERR));
  EXPECT_TRUE(target().is_untouched());
}

struct LyingWrite {
  const char* name;
  std::int64_t from_end;  // Where it aims, before the end of the region.
  std::uint32_t stated;
  std::uint32_t carried;
  bool is_last;
  std::uint8_t syndrome;
};

class LyingPeer : public Strangers, public testing::WithParamInterface<LyingWrite> {};

TEST_P(LyingPeer, IsRefusedBeforeAByteIsWritten) {
  const LyingWrite& lie = GetParam();
  connect_to(stranger);
  wire::Packet write = write_of(lie.stated);
  write.address += target().options.size - lie.from_end;
  write.is_last = lie.is_last;
  stranger.send(stranger.sealed(write, noise(lie.carried)));
  EXPECT_EQ(stranger.next_packet().syndrome, lie.syndrome);
  EXPECT_TRUE(target().reaches(IBV_QPS_ERR));
  EXPECT_TRUE(target().is_untouched());
  EXPECT_EQ(counted("dropped_refused"), 1);
}

constexpr std::uint8_t kInvalid = wire::syndrome::kInvalidRequest, kAccess = wire::syndrome::kRemoteAccessError;

INSTANTIATE_TEST_SUITE_P(, LyingPeer,
                         testing::Values(LyingWrite{"MoreThanStated", 8, 8, 1024, true, kInvalid},
                                         LyingWrite{"LessThanStated", 16, 16, 8, true, kInvalid},
                                         LyingWrite{"SaidToBeEmpty", 0, 0, 64, true, kInvalid},
                                         LyingWrite{"MoreThanTheMtu", 4096, 4096, 4096, true, kInvalid},
                                         LyingWrite{"FirstOfAShortMessage", 8, 8, 1024, false, kInvalid},
                                         LyingWrite{"OfFourGibibytes", 1024, 0xffff'ffff, 1024, false, kInvalid},
                                         LyingWrite{"FirstOfOnePastTheEnd", 2047, 2048, 1024, false, kAccess}),
                         RowName{});

}  // namespace
}  // namespace verbena::test
