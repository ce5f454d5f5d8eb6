// The calls with which a process enters a sandbox or a namespace, or starts a child without fork.

#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>

#include <array>

#include "linux/sockets/suspension.hpp"
#include "linux/sockets/system_call.hpp"
#include "os/linux/interposing.hpp"

using namespace verbena;

// A filter may kill the process for any call that the program does not make itself. A null filter is only a probe.
void sockets::before_seccomp(unsigned long operation, unsigned long flags, unsigned long filter) {
  const bool confines = static_cast<unsigned>(operation) == SECCOMP_SET_MODE_STRICT
                            ? static_cast<unsigned>(flags) == 0
                            : static_cast<unsigned>(operation) == SECCOMP_SET_MODE_FILTER && filter != 0;
  if (confines) turn_off(stream::Reason::sandbox);
}

void sockets::before_prctl(int option, unsigned long second, unsigned long third) {
  if (option != PR_SET_SECCOMP) return;
  before_seccomp(second == SECCOMP_MODE_STRICT ? SECCOMP_SET_MODE_STRICT : SECCOMP_SET_MODE_FILTER, 0, third);
}

// Some namespaces are open only to a process with one thread, and Verbena's threads would stay behind in the old ones.
void sockets::before_unshare(unsigned long flags) {
  (flags & CLONE_FILES) != 0 ? turn_off(stream::Reason::call) : suspend(stream::Reason::namespaces);
}

// A cloned process runs no fork handlers, and may share the descriptor table or the switch's memory.
void sockets::before_clone(unsigned long flags) {
  if ((flags & CLONE_THREAD) != 0) return;
  turn_off(stream::Reason::call);
  note_uncounted_holder();
}

VERBENA_WRAP(int, prctl, (int option, ...)) {
  va_list rest;
  va_start(rest, option);
  std::array<unsigned long, 4> all;
  for (unsigned long& argument : all) argument = va_arg(rest, unsigned long);
  va_end(rest);
  sockets::before_prctl(option, all[0], all[1]);
  return VERBENA_NEXT(prctl)(option, all[0], all[1], all[2], all[3]);
}

VERBENA_WRAP(int, unshare, (int flags)) {
  sockets::before_unshare(flags);
  return VERBENA_NEXT(unshare)(flags);
}

VERBENA_WRAP(int, setns, (int fd, int type)) {
  sockets::before_unshare(0);
  return VERBENA_NEXT(setns)(fd, type);
}

VERBENA_WRAP(int, clone, (int (*body)(void*), void* stack, int flags, void* argument, ...)) {
  va_list rest;
  va_start(rest, argument);
  std::array<void*, 3> all;
  for (void*& pointer : all) pointer = va_arg(rest, void*);
  va_end(rest);
  sockets::before_clone(flags);
  return VERBENA_NEXT(clone)(body, stack, flags, argument, all[0], all[1], all[2]);
}
