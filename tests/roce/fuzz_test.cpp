// A quick run of the fuzz target, on inputs that are likely to get past the parser.
#include <gtest/gtest.h>

#include "roce/fuzz_target.hpp"
#include "wire/roce_opcodes.hpp"

namespace verbena::test {
namespace {

// In the target's form: its manner, the length of its head, the head, and a code for the zeros that follow.
void append_plausible_datagram(std::vector<std::uint8_t>& input, std::mt19937& random, std::uint8_t psn) {
  const auto opcode = static_cast<std::uint8_t>(random() % 0x1e + std::array{0x00, 0x00, 0x20, 0xa0}[random() % 4]);
  const wire::OpcodeLayout& layout = wire::kLayouts[opcode];
  std::vector<std::uint8_t> head(layout.headers_size + layout.min_payload + wire::kIcrcSize);
  head[0] = opcode;
  head[wire::kBthSize - 1] = psn;
  for (std::size_t count = random() % 3; count != 0; --count) head[random() % head.size()] = random();
  input.push_back(random());
  input.push_back(head.size());
  input.insert(input.end(), head.begin(), head.end());
  input.push_back(layout.max_payload > layout.min_payload ? std::array{0, 8, 132, 136}[random() % 4] : 0);
}

TEST(RoceFuzzTarget, TakesSeededInputs) {
  std::mt19937 random{1};
  for (int run = 0; run < 3000; ++run) {
    std::vector<std::uint8_t> input;
    input.push_back(random());
    for (int count = 0; count < 5; ++count) {  // The requests: an opcode, and a length unless it is an atomic's.
      input.push_back(random() % 7);
      if (input.back() < IBV_WR_ATOMIC_CMP_AND_SWP) input.push_back(std::array{0, 1, 32, 64}[random() % 4]);
    }
    for (int count = 0; count < 16; ++count) append_plausible_datagram(input, random, random() % (1 + count / 3));
    ASSERT_NO_THROW(LLVMFuzzerTestOneInput(input.data(), input.size())) << "run " << run;
  }
}

}  // namespace
}  // namespace verbena::test
