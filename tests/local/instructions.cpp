#include "local/instructions.hpp"

#include <ucontext.h>

#include <atomic>
#include <csignal>

#include "support/checks.hpp"

namespace verbena::test {
namespace {

std::atomic<std::uint64_t> steps_left{0};

void on_trap(int /*signal*/, siginfo_t* /*info*/, [[maybe_unused]] void* context) {
#ifdef __x86_64__
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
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

}  // namespace verbena::test
