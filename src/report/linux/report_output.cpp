// System calls are raw here, because libc's are cancellation points and a preloaded library may interpose them.
#include "report/report_output.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "os/descriptor_keeper.hpp"

namespace verbena {

int write_without_signal(long descriptor, std::string_view text) {
  sigset_t signals, before, pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  sigpending(&pending);
  const int error = syscall(SYS_write, descriptor, text.data(), text.size()) < 0 ? errno : 0;
  const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
  if ((error == EPIPE || error == EFBIG) && sigismember(&pending, raised) == 0) {
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    const timespec at_once{};
    syscall(SYS_rt_sigtimedwait, &signals, nullptr, &at_once, _NSIG / 8);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

bool append_to_file(const char* path, std::string_view text) {
  const Opening opening;
  const long file = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
  if (file < 0) return false;
  write_without_signal(file, text);
  syscall(SYS_close, file);
  return true;
}

void write_to_standard_error(std::string_view text) { write_without_signal(STDERR_FILENO, text); }

}  // namespace verbena
