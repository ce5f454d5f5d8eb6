// The calls by which a program changes who may debug it, and whom it may debug. Unlike the memory calls these have
// default symbol versions, so that a wrapper that comes before them, such as the socket switch's, passes its calls on.
#include <sys/prctl.h>
#include <sys/types.h>

#include <atomic>

#include "os/linux/interposing.hpp"

namespace verbena::memory_hooks {
namespace {

std::atomic<void (*)()> credentials_listener{nullptr};

int reported(int result) {
  if (const auto tell = credentials_listener.load(); tell != nullptr && result == 0) tell();
  return result;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void verbena_set_credentials_listener(void (*function)()) {
  credentials_listener.store(function);
}

VERBENA_WRAP(int, setuid, (uid_t user)) { return reported(VERBENA_NEXT(setuid)(user)); }
VERBENA_WRAP(int, setgid, (gid_t group)) { return reported(VERBENA_NEXT(setgid)(group)); }
VERBENA_WRAP(int, seteuid, (uid_t user)) { return reported(VERBENA_NEXT(seteuid)(user)); }
VERBENA_WRAP(int, setegid, (gid_t group)) { return reported(VERBENA_NEXT(setegid)(group)); }
VERBENA_WRAP(int, setreuid, (uid_t real, uid_t effective)) { return reported(VERBENA_NEXT(setreuid)(real, effective)); }
VERBENA_WRAP(int, setregid, (gid_t real, gid_t effective)) { return reported(VERBENA_NEXT(setregid)(real, effective)); }
VERBENA_WRAP(int, setresuid, (uid_t real, uid_t effective, uid_t saved)) {
  return reported(VERBENA_NEXT(setresuid)(real, effective, saved));
}
VERBENA_WRAP(int, setresgid, (gid_t real, gid_t effective, gid_t saved)) {
  return reported(VERBENA_NEXT(setresgid)(real, effective, saved));
}

// Like libc, it passes on four arguments whatever the option.
VERBENA_WRAP(int, prctl, (int option, ...)) {
  va_list rest;
  va_start(rest, option);
  const auto next = [&rest] { return va_arg(rest, unsigned long); };
  const unsigned long arguments[] = {next(), next(), next(), next()};
  va_end(rest);
  const int result = VERBENA_NEXT(prctl)(option, arguments[0], arguments[1], arguments[2], arguments[3]);
  return option == PR_SET_DUMPABLE ? reported(result) : result;
}

}  // namespace verbena::memory_hooks
