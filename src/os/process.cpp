#include "os/process.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "os/fd.hpp"

namespace verbena::os {

bool has_exited(pid_t pid) {
  const auto process = Fd::make("pidfd_open", syscall, SYS_pidfd_open, pid, 0);
  if (!process) return kill(pid, 0) != 0 && errno == ESRCH;
  pollfd ended{.fd = process->get(), .events = POLLIN};
  return poll(&ended, 1, 0) == 1;
}

}  // namespace verbena::os
