// The program's signal handlers run through the switch, for two reasons. A handler may read, write, close or jump away,
// so a signal that comes while the lock is held is postponed until its release, like one that comes during a system
// call. And a wait has to know which signal ended it, to choose between EINTR and going on.
#include "linux/sockets/signal_calls.hpp"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>

#include "base/saved_errno.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/stream/wait.hpp"
#include "os/linux/interposing.hpp"
#include "os/linux/newer_headers.hpp"

using namespace verbena;

VERBENA_EXPORT int wrapped_sigaction(int signal, const struct sigaction* action,
                                     struct sigaction* before) asm("sigaction");

namespace {

// Both kinds of handler are called in the same way. The top bit says that the program gave SA_SIGINFO.
using Handler = void (*)(int, siginfo_t*, void*);
constexpr std::uintptr_t kTakesInfo = std::uintptr_t{1} << 63;
std::array<std::atomic<std::uintptr_t>, NSIG> program_handlers{};

// A fault cannot be postponed.
bool is_fault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL || signal == SIGTRAP ||
         signal == SIGSYS || signal == SIGABRT;
}

void handle_signal(int signal, siginfo_t* info, void* context);

void postpone(int signal, siginfo_t* info, ucontext_t& interrupted) {
  const SavedErrno saved_errno;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
  sigaddset(&interrupted.uc_sigmask, signal);
  stream::this_thread().postponed_signals |= stream::signal_bit(signal);
  struct sigaction action {};
  if (VERBENA_NEXT(sigaction)(signal, nullptr, &action) == 0 && (action.sa_flags & SA_RESETHAND) != 0) {
    action.sa_sigaction = handle_signal;
    action.sa_flags |= SA_SIGINFO;
    VERBENA_NEXT(sigaction)(signal, &action, nullptr);
  }
  syscall(SYS_rt_tgsigqueueinfo, getpid(), os::thread_id(), signal, info);
}

void handle_signal(int signal, siginfo_t* info, void* context) {
  if (stream::is_internal_call()) return postpone(signal, info, *static_cast<ucontext_t*>(context));
  const auto handler = reinterpret_cast<Handler>(program_handlers[signal].load() & ~kTakesInfo);
  stream::Waiter::around_handler(signal, [&] { handler(signal, info, context); });
}

bool is_function(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void show_as_given(struct sigaction& action, std::uintptr_t given) {
  if (action.sa_sigaction != handle_signal) return;
  action.sa_sigaction = reinterpret_cast<Handler>(given & ~kTakesInfo);
  if ((given & kTakesInfo) == 0) action.sa_flags &= ~SA_SIGINFO;
}

// Kept twice, so that a handler which is reading the current copy is not disturbed by the next change.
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
    // The instruction faults again, and the core dump shows that.
    VERBENA_NEXT(sigaction)(signal, &by_default, nullptr);
    if (is_sent) syscall(SYS_rt_tgsigqueueinfo, getpid(), os::thread_id(), signal, info);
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
  return VERBENA_NEXT(sigaction)(signal, &own, nullptr);
}

// The program's sigaction() for SIGSEGV or SIGBUS. It sees its own handlers, and they get all faults but the switch's.
int exchange_fault_action(int signal, const struct sigaction* action, struct sigaction* before) {
  std::optional<stream::GlobalLock> lock;
  if (!stream::is_internal_call()) lock.emplace();  // Else this is a handler of a fault in the switch itself.
  if (!is_catching) return VERBENA_NEXT(sigaction)(signal, action, before);
  const struct sigaction given = programs_action(signal).get();
  const int result = action != nullptr ? catch_for(signal, *action) : 0;
  if (before != nullptr) *before = given;
  return result;
}

// signal() and its relatives differ in flags and masks. The C library sets those, and then the handler is wrapped.
sighandler_t install_by(sighandler_t (*older_call)(int, sighandler_t), int signal, sighandler_t handler) {
  struct sigaction given {};
  if (!sockets::has_been_on() || wrapped_sigaction(signal, nullptr, &given) != 0) return older_call(signal, handler);
  const sighandler_t before = older_call(signal, handler);
  if (before == SIG_ERR) return SIG_ERR;
  struct sigaction now {};
  if (VERBENA_NEXT(sigaction)(signal, nullptr, &now) == 0 && now.sa_handler == handler) {
    wrapped_sigaction(signal, &now, nullptr);
  }
  return before == SIG_HOLD ? before : given.sa_handler;
}

}  // namespace

void sockets::begin_catching_faults() {
  const stream::GlobalLock lock;
  if (std::exchange(is_catching, true)) return;
  for (const int signal : {SIGSEGV, SIGBUS}) {
    struct sigaction action {};
    if (VERBENA_NEXT(sigaction)(signal, nullptr, &action) == 0) catch_for(signal, action);
  }
}

VERBENA_WRAP(int, sigaction, (int signal, const struct sigaction* action, struct sigaction* before)) {
  if (sockets::has_been_on() && (signal == SIGSEGV || signal == SIGBUS)) {
    return exchange_fault_action(signal, action, before);
  }
  if (!sockets::has_been_on() || signal <= 0 || signal >= NSIG || is_fault(signal)) {
    return VERBENA_NEXT(sigaction)(signal, action, before);
  }
  const std::uintptr_t given = program_handlers[signal];
  struct sigaction own {};
  if (action != nullptr && is_function(*action) && action->sa_sigaction != handle_signal) {
    own = *action;
    program_handlers[signal] =
        reinterpret_cast<std::uintptr_t>(own.sa_sigaction) | ((own.sa_flags & SA_SIGINFO) != 0 ? kTakesInfo : 0);
    own.sa_sigaction = handle_signal;
    own.sa_flags |= SA_SIGINFO;
    action = &own;
  }
  const int result = VERBENA_NEXT(sigaction)(signal, action, before);
  if (result == 0 && before != nullptr) show_as_given(*before, given);
  return result;
}
VERBENA_ALIAS(__sigaction, sigaction);

VERBENA_WRAP(sighandler_t, signal, (int signal, sighandler_t handler)) {
  return install_by(VERBENA_NEXT(signal), signal, handler);
}
VERBENA_ALIAS(bsd_signal, signal);
VERBENA_ALIAS(ssignal, signal);

VERBENA_WRAP(sighandler_t, __sysv_signal, (int signal, sighandler_t handler)) {
  return install_by(VERBENA_NEXT(__sysv_signal), signal, handler);
}
VERBENA_ALIAS(sysv_signal, __sysv_signal);

VERBENA_WRAP(sighandler_t, sigset, (int signal, sighandler_t handler)) {
  return install_by(VERBENA_NEXT(sigset), signal, handler);
}
