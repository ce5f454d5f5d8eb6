// Finds the quickest form for the bytes that a polling owner helps to move. That depends on whether the two cores share
// a cache, on the buffers' alignment and on what else the programs do, so every few hundred messages it times each.
#pragma once

#include <algorithm>
#include <bit>

#include "os/clock.hpp"
#include "shm/relay.hpp"

namespace verbena::local {

class FormChooser {
 public:
  using Form = shm::RelayChunk::Form;

  // Call it once for each message. If it `is_trial`, pass it to note_time() once the message is done.
  struct Choice {
    Form form = Form::staged;
    bool is_trial = false;
  };
  Choice choose(std::uint32_t length) {
    Trials& trials = trials_for(length);
    const std::uint32_t turn = trials.messages++ % kMessagesInARound;
    if (turn == 0) trials.costs.fill(kNever);
    // The first message in each form finds the caches as the form before has left them.
    if (turn < kForms.size() * kMessagesOfAForm) return {kForms[turn / kMessagesOfAForm], turn % kMessagesOfAForm != 0};
    return {kForms[std::ranges::min_element(trials.costs) - trials.costs.begin()]};
  }

  void note_time(Form form, std::uint32_t length, os::Duration time) {
    double& cost = trials_for(length).costs[std::ranges::find(kForms, form) - kForms.begin()];
    cost = std::min(cost, static_cast<double>(time.count()) / length);
  }

 private:
  static constexpr std::array kForms{Form::staged, Form::shared_copy, Form::staged_past_cache};
  static constexpr std::uint32_t kMessagesOfAForm = 4, kMessagesInARound = 512;
  static constexpr double kNever = 1e9;

  struct Trials {
    std::uint32_t messages = 0;
    std::array<double, kForms.size()> costs{};  // The best time for a byte.
  };

  // Lengths within a factor of four count as alike.
  Trials& trials_for(std::uint32_t length) { return trials_[(std::bit_width(length) - 1) / 2]; }

  std::array<Trials, 16> trials_;
};

}  // namespace verbena::local
