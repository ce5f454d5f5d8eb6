// What the responder answers to packets made by hand: past, expected and future ones, and ones that lie.
#include <gtest/gtest.h>

#include "roce/transcript.hpp"

namespace verbena::test {
namespace {

using wire::Function;
using wire::Packet;

class Responder : public testing::Test {
 protected:
  static constexpr std::uint32_t kMtu = 256;

  // Returns the answer.
  std::string give(std::int32_t number, Packet packet, std::size_t size = 0) {
    packet.service = service;
    packet.psn = Transcript::psn(number);
    target.on_request(packet, as_payload(noise(size, 1)));
    target.end_batch();
    return sent.take();
  }
  static Packet rdma(Function function, std::uint32_t length, std::uint32_t offset = 0) {
    return {.function = function,
            .ack_req = true,
            .rkey = Target::kRkey,
            .dma_length = length,
            .address = Target::kAddress + offset};
  }
  static Packet first(Packet packet) { return packet.is_last = packet.ack_req = false, packet; }
  static Packet last(Function function) { return {.function = function, .is_first = false, .ack_req = true}; }
  static Packet middle(Function function) { return first(last(function)); }
  static Packet add(std::uint64_t amount) {
    Packet packet = rdma(Function::fetch_add, 0);
    return packet.swap_add = amount, packet;
  }
  static constexpr Packet kSend{.ack_req = true};

  wire::Service service = wire::Service::rc;
  shm::Counters counters;
  Transcript sent;
  Target target{noise(4096), IBV_MTU_256, Transcript::kFirstPsn, counters, sent.recorder()};
};

TEST_F(Responder, AcknowledgesOnlyWhenAskedAndCountsMessages) {
  target.receives = 2;
  EXPECT_EQ(give(0, {}), "");
  EXPECT_EQ(give(1, first(kSend), kMtu), "");
  EXPECT_EQ(give(2, last(Function::send), 1), "ACK 2");
  EXPECT_EQ(sent.packets.back().msn, 2);
}

TEST_F(Responder, AnswersAGapWithOneNakUntilItIsFilled) {
  target.receives = 9;
  EXPECT_EQ(give(1, kSend), "sequence NAK 0");
  EXPECT_EQ(give(2, kSend), "");
  EXPECT_EQ(give(0, kSend), "ACK 0");
  EXPECT_EQ(give(3, kSend), "sequence NAK 1");
  EXPECT_EQ(target.effects.size(), 1);
}

TEST_F(Responder, TakesHalfOfAllPsnsForThePast) {
  target.receives = 9;
  give(0, kSend);
  EXPECT_EQ(give(1 - (1 << 23), kSend), "ACK 0");
  EXPECT_EQ(give(1 << 23, kSend), "sequence NAK 1");
}

TEST_F(Responder, AcknowledgesADuplicateWithTheNewestPsnThatWasNotAReads) {
  target.receives = 9;
  give(0, kSend);
  give(1, rdma(Function::write, 4), 4);
  give(2, rdma(Function::read_request, 4));
  EXPECT_EQ(give(0, {}), "ACK 1");
  EXPECT_EQ(target.effects.size(), 2);
}

TEST_F(Responder, GivesAReadOnePsnForEachResponseAndOneIfItIsEmpty) {
  EXPECT_EQ(give(0, rdma(Function::read_request, 2 * kMtu + 1)), "data First 0, data Middle 1, data Last 2");
  EXPECT_EQ(sent.payloads, noise(2 * kMtu + 1));
  EXPECT_EQ(give(3, {.function = Function::read_request}), "data 3");
  EXPECT_EQ(give(4, {.function = Function::write, .ack_req = true}), "ACK 4");
}

TEST_F(Responder, ResumesAReadFromFreshMemory) {
  give(0, rdma(Function::read_request, 3 * kMtu));
  sent.payloads.clear();
  target.memory = noise(4096, 77);
  EXPECT_EQ(give(1, rdma(Function::read_request, 2 * kMtu, kMtu)), "data First 1, data Last 2");
  EXPECT_EQ(sent.payloads, target.memory.substr(kMtu, 2 * kMtu));
}

TEST_F(Responder, IgnoresARepeatThatIsNotWithinTheRead) {
  give(0, rdma(Function::read_request, 2 * kMtu));
  Packet other_key = rdma(Function::read_request, 0);
  ++other_key.rkey;
  EXPECT_EQ(give(0, other_key), "");
  EXPECT_EQ(give(1, rdma(Function::read_request, kMtu + 1, kMtu)), "");
  EXPECT_EQ(give(1, rdma(Function::read_request, kMtu)), "");
  EXPECT_EQ(give(-1, rdma(Function::read_request, kMtu)), "");
  EXPECT_EQ(give(0, add(1)), "");
  EXPECT_FALSE(target.refusal);
}

TEST_F(Responder, RemembersTheResultsOfAsManyAtomicsAsMayBeInFlight) {
  constexpr std::int32_t kMost = shm::kMaxRdAtomic;
  target.memory.assign(8, '\0');
  for (std::int32_t number = 0; number <= kMost; ++number) give(number, add(10));
  for (std::int32_t number = 1; number <= kMost; ++number) {
    EXPECT_EQ(give(number, add(10)), "result " + std::to_string(number));
    EXPECT_EQ(sent.packets.back().original, 10 * number);
  }
  EXPECT_EQ(give(0, add(10)), "");
  EXPECT_EQ(target.effects.size(), kMost + 1);
}

TEST_F(Responder, IsNotReadyAtASendsFirstPacketAndSilentAfterIt) {
  target.rnr_timer = 12;
  EXPECT_EQ(give(0, first(kSend), kMtu), "RNR NAK 0");
  EXPECT_EQ(sent.packets.back().syndrome, 0x2c);
  EXPECT_EQ(give(1, last(Function::send), 1), "");
  target.receives = 1;
  give(0, first(kSend), kMtu);
  EXPECT_EQ(give(1, last(Function::send), 1), "ACK 1");
}

TEST_F(Responder, IsNotReadyAtTheLastPacketOfAWriteWithImmediate) {
  Packet end = last(Function::write);
  end.extra = wire::Extra::immediate;
  EXPECT_EQ(give(0, first(rdma(Function::write, kMtu + 1)), kMtu), "");
  EXPECT_EQ(give(1, end, 1), "RNR NAK 1");
  target.receives = 1;
  EXPECT_EQ(give(1, end, 1), "ACK 1");
  EXPECT_EQ(target.effects.back().length, kMtu + 1);
}

TEST_F(Responder, OnUcDropsTheRestOfAMessageAfterAGapAndTakesTheNextOnesPsn) {
  service = wire::Service::uc;
  target.receives = 9;
  give(0, first(kSend), kMtu);
  give(2, middle(Function::send), kMtu);
  give(1, last(Function::send), 1);
  EXPECT_TRUE(target.effects.empty());
  give(700, first(kSend), kMtu);
  give(701, last(Function::send), 2);
  ASSERT_EQ(target.effects.size(), 1);
  EXPECT_EQ(target.effects[0].length, kMtu + 2);
  EXPECT_TRUE(sent.packets.empty());
}

class LyingRequest : public Responder, public testing::WithParamInterface<int> {
 public:
  struct Lie {
    std::optional<Packet> opening;  // A good packet of one MTU that comes before it.
    Packet packet;
    std::size_t size;
    const char* nak = "invalid NAK";
  };

  static std::vector<Lie> lies() {
    const Packet long_write = first(rdma(Function::write, 2 * kMtu));
    return {{{}, rdma(Function::write, 8), 12},
            {{}, rdma(Function::write, 8), 4},
            {{}, rdma(Function::write, 0), 8},
            {{}, rdma(Function::write, kMtu + 4), kMtu + 4},
            {{}, first(rdma(Function::write, 8)), kMtu},
            {{}, first(rdma(Function::write, kMtu)), kMtu},
            {{}, long_write, kMtu - 4},
            {{}, rdma(Function::atomic_write, 0), 8},
            {{}, rdma(Function::read_request, 0x8000'0001), 0},
            {{}, middle(Function::write), kMtu},
            {{}, last(Function::send), 1},
            {{}, rdma(Function::write, 8, 4090), 8, "access NAK"},
            {{}, first(rdma(Function::write, 4097)), kMtu, "access NAK"},
            {{}, rdma(Function::read_request, 4097), 0, "access NAK"},
            {long_write, middle(Function::write), kMtu},
            {long_write, last(Function::write), kMtu - 1},
            {long_write, last(Function::send), kMtu},
            {long_write, add(1), 0},
            {first(kSend), kSend, 1},
            {first(kSend), last(Function::send), 0}};
  }
};

TEST_P(LyingRequest, IsRefusedBeforeAByteIsWritten) {
  const Lie lie = lies()[GetParam()];
  target.receives = 9;
  if (lie.opening) give(0, *lie.opening, kMtu);
  const std::string before = target.memory;
  EXPECT_EQ(give(lie.opening ? 1 : 0, lie.packet, lie.size), lie.nak + std::string{lie.opening ? " 1" : " 0"});
  EXPECT_TRUE(target.refusal);
  EXPECT_EQ(target.memory, before);
  EXPECT_EQ(target.receives, 9);
}

INSTANTIATE_TEST_SUITE_P(Each, LyingRequest, testing::Range(0, static_cast<int>(LyingRequest::lies().size())));

}  // namespace
}  // namespace verbena::test
