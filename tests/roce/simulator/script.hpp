#pragma once

#include "roce/simulator/network.hpp"

namespace verbena::test {

// Random requests for one QP, with what they must do: the outcome of running each once, in order, with no network.
class Script {
 public:
  struct Step {
    device::SendRequest request;
    std::string memory;
    std::string memory_after;
    std::size_t effects_after;  // How many the target has seen by its end.
  };

  Script(World& world, const roce::Requester::Attributes& attributes, std::size_t length);

  std::string_view first_memory;
  std::vector<Step> steps;
  std::size_t receives = 0;
  // The target's, at the end.
  std::string memory;
  std::vector<Target::Effect> effects;
  std::vector<std::uint32_t> invalidated;

 private:
  std::uint64_t choose_length();
  device::SendRequest choose_request();
  void fence_if_needed(device::SendRequest& request);
  void perform(Step& step);

  World& world_;
  std::uint64_t mtu_;
  bool is_xrc_;
  bool has_long_messages_;
  std::vector<ibv_wr_opcode> opcodes_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> read_since_fence_;
};

}  // namespace verbena::test
