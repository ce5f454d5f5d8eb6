#include "linux/sockets/fault_signals.hpp"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <optional>

#include "linux/stream/guard.hpp"

namespace verbena::sockets::fault_signals {
namespace {

// A handler that reads the current one is not disturbed by the next change.
struct ProgramsAction {
  std::array<struct sigaction, 2> copies;
  std::atomic<int> current;

  const struct sigaction& get() const { return copies[current]; }
  void set(const struct sigaction& action) {
    copies[1 - current] = action;
    current = 1 - current;
  }
};

std::array<ProgramsAction, 2> programs_actions{};
bool is_catching = false;

ProgramsAction& programs_action(int signal) { return programs_actions[signal == SIGBUS ? 1 : 0]; }

void handle_fault(int signal, siginfo_t* info, void* context) {
  const bool is_sent = info->si_code <= 0;
  if (sigjmp_buf* recovery = stream::this_thread().recovery; recovery != nullptr && !is_sent) {
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*recovery, 1);
  }
  const struct sigaction action = programs_action(signal).get();
  const struct sigaction by_default {};
  if (action.sa_handler == SIG_IGN && is_sent) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    set_in_kernel(signal, &by_default, nullptr);  // The instruction faults again, and the core dump shows that.
    if (is_sent) syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, info);
    return;
  }
  if ((action.sa_flags & SA_RESETHAND) != 0) programs_action(signal).set(by_default);
  (action.sa_flags & SA_SIGINFO) != 0 ? action.sa_sigaction(signal, info, context) : action.sa_handler(signal);
}

int catch_for(int signal, const struct sigaction& action) {
  struct sigaction own = action;
  own.sa_sigaction = handle_fault;
  own.sa_flags = static_cast<int>((own.sa_flags | SA_SIGINFO) & ~SA_RESETHAND);
  programs_action(signal).set(action);
  return set_in_kernel(signal, &own, nullptr);
}

}  // namespace

void begin_catching() {
  const stream::Guard guard;
  if (std::exchange(is_catching, true)) return;
  for (const int signal : {SIGSEGV, SIGBUS}) {
    struct sigaction action {};
    if (set_in_kernel(signal, nullptr, &action) == 0) catch_for(signal, action);
  }
}

int exchange(int signal, const struct sigaction* action, struct sigaction* before) {
  std::optional<stream::Guard> guard;
  if (stream::this_thread().depth == 0) guard.emplace();  // Else this is a handler of a fault in the switch itself.
  if (!is_catching) return set_in_kernel(signal, action, before);
  const struct sigaction given = programs_action(signal).get();
  const int result = action != nullptr ? catch_for(signal, *action) : 0;
  if (before != nullptr) *before = given;
  return result;
}

}  // namespace verbena::sockets::fault_signals
