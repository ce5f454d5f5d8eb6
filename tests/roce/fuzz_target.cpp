#include "roce/fuzz_target.hpp"

#include "roce/simulator/ends.hpp"
#include "wire/icrc.hpp"

namespace verbena::test {
namespace {

constexpr std::uint32_t kFuzzedPsn = 0xff'fffc;
constexpr std::size_t kFuzzedMemory = 2048;

// Gives zeros once it is used up.
class Input {
 public:
  explicit Input(std::span<const std::uint8_t> bytes) : rest_(bytes) {}

  bool is_empty() const { return rest_.empty(); }
  std::uint8_t byte() { return rest_.empty() ? 0 : take(1)[0]; }
  std::span<const std::uint8_t> take(std::size_t most) {
    const std::size_t size = std::min(most, rest_.size());
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }

  // Some bytes of the input and then zeros, in an allocation of just that size.
  std::vector<std::byte> datagram() {
    const auto head = std::as_bytes(take(byte() % 64));
    const std::size_t zeros = byte();
    std::vector<std::byte> bytes(head.size() + (zeros < 128 ? zeros : (zeros - 128) * 64));
    std::ranges::copy(head, bytes.begin());
    return bytes;
  }

 private:
  std::span<const std::uint8_t> rest_;
};

// Whatever an end sends must come through the codec unchanged.
void check_encoding(const wire::Packet& packet, wire::Payload payload) {
  const std::string bytes = encoded(packet, as_text(payload));
  const auto parsed = wire::parse(as_payload(bytes));
  require(parsed && opcode_of(parsed->packet) == opcode_of(packet) && parsed->packet.psn == packet.psn &&
              as_text(parsed->payload) == as_text(payload),
          "a packet does not survive the codec");
}

void check_icrc(std::vector<std::byte> bytes, std::uint16_t identification) {
  const IpAddress address = identification % 2 == 0 ? IpAddress::ipv4_loopback() : IpAddress::ipv6_loopback();
  const wire::Envelope envelope{address, address};
  const auto found = verify(envelope, identification, bytes);
  const std::vector<std::byte> received = bytes;
  seal(envelope, found.value_or(identification), bytes);
  require(found.has_value() == (bytes == received), "verify() and seal() disagree");
  require(verify(envelope, 0, bytes).has_value(), "a sealed packet fails its check");
}

// Chance would seldom hit the PSN, the key and the range, so most packets count theirs from the right ones.
void aim(wire::Packet& packet) {
  packet.psn = (packet.psn + kFuzzedPsn) & kMask24;
  packet.rkey ^= Target::kRkey;
  packet.address += Target::kAddress;
}

void run_fuzzed(Input input) {
  const std::uint8_t choices = input.byte();
  const auto mtu = static_cast<ibv_mtu>(IBV_MTU_256 + choices % 2);
  const auto service = std::array{wire::Service::rc, wire::Service::uc, wire::Service::xrc}[choices / 2 % 3];
  shm::Counters counters;
  Target target{noise(kFuzzedMemory), mtu, kFuzzedPsn, counters, check_encoding};
  target.receives = choices / 8 % 4;
  target.receive_size = 600;
  roce::CongestionWindow congestion;
  Initiator initiator{
      {.path_mtu = mtu, .max_rd_atomic = 2, .rnr_retry = 2}, kFuzzedPsn, congestion, counters, check_encoding};
  for (int count = 0; count < 5; ++count) {
    const auto opcode = static_cast<ibv_wr_opcode>(input.byte() % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1));
    const std::size_t length = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP ? 8 : 8 * input.byte();
    initiator.submit(request_for(opcode, length), noise(length));
  }
  os::Instant now{std::chrono::hours{1}};
  initiator.requester.launch(now);

  while (!input.is_empty()) {
    const std::uint8_t manner = input.byte();
    if (manner >= 192) initiator.requester.on_time(now += std::chrono::microseconds{1 << manner % 21});
    const std::vector<std::byte> bytes = input.datagram();
    auto parsed = wire::parse(bytes);
    if (!parsed) continue;
    check_encoding(parsed->packet, parsed->payload);
    check_icrc(bytes, manner * 259);
    if (manner % 16 != 15) aim(parsed->packet);
    if (parsed->packet.is_response()) initiator.requester.on_response(parsed->packet, parsed->payload, now);
    if (parsed->packet.is_request() && parsed->packet.service == service) {
      target.on_request(parsed->packet, parsed->payload);
      target.end_batch();
    }
  }
  initiator.requester.cancel();
  require(congestion.in_flight() == 0, "part of the window is lost for good");
}

}  // namespace
}  // namespace verbena::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbena::test::run_fuzzed(verbena::test::Input{{data, size}});
  return 0;
}
