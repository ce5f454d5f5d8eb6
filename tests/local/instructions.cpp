#include "local/instructions.hpp"

#include <ucontext.h>

#include <atomic>
#include <csignal>

#include "support/checks.hpp"

namespace verbena::test {
namespace {

std::atomic<std::uint64_t> steps_left{0};
std::atomic<const std::function<void()>*> at_last_step{nullptr};

void on_trap(int /*signal*/, siginfo_t* /*info*/, [[maybe_unused]] void* context) {
#ifdef __x86_64__
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  if (steps_left == 1 && at_last_step != nullptr) (*at_last_step.exchange(nullptr))();
  flags = steps_left != 0 && --steps_left != 0 ? flags | kTrapFlag : flags & ~kTrapFlag;
#endif
}

}  // namespace

std::uint64_t instructions_of(const std::function<void()>& work, std::uint64_t most) {
  struct sigaction action {};
  action.sa_sigaction = on_trap;
  action.sa_flags = SA_SIGINFO;
  must(sigaction(SIGTRAP, &action, nullptr));
  steps_left = most;
  must(raise(SIGTRAP));
  work();
  return most - steps_left.exchange(0);
}

bool interrupt_after(std::uint64_t instructions, const std::function<void()>& work,
                     const std::function<void()>& interruption) {
  at_last_step = &interruption;
  instructions_of(work, instructions);
  return at_last_step.exchange(nullptr) == nullptr;
}

}  // namespace verbena::test
