// The start and end of a process, and the calls that start another.
#include <pty.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wordexp.h>

#include <cstdio>

#include "base/saved_errno.hpp"
#include "linux/sockets/epoll_set.hpp"
#include "linux/sockets/inheritance.hpp"
#include "linux/sockets/own_descriptors.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/sockets/suspension.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/upgrade_thread.hpp"
#include "os/fork.hpp"
#include "os/linux/interposing.hpp"
#include "os/linux/proc_file.hpp"
#include "report/c_boundary.hpp"

using namespace verbena;

constexpr os::ForkHandler kOnFork{.rank = LockRank::switch_suspension, .in_child = [] {
                                    sockets::reset_suspension_in_child();
                                    sockets::EpollSet::after_fork_in_child();
                                  }};

[[gnu::constructor]] static void start_switch() {
  const SavedErrno saved_errno;
  const Status started = without_exceptions([] {
    sockets::read_settings();
    if (!sockets::is_on()) return Status{};
    sockets::own_descriptors::watch_forks();
    stream::watch_forks();
    os::on_fork(kOnFork);
    os::scan_descriptors([](int fd) { return stream::follow_inherited(fd, true), false; });
    return Status{};
  });
  if (!started) report("stays-on-tcp", Error{0, "sockets may stay on TCP"}, started.error());
}

[[gnu::destructor]] static void stop_switch() {
  stream::UpgradeThread::before_exit();
  sockets::before_process_ends();
}

VERBENA_WRAP(void, _exit, (int status)) {
  sockets::before_process_ends();
  VERBENA_NEXT(_exit)(status);
}
VERBENA_ALIAS(_Exit, _exit);

VERBENA_WRAP(void, quick_exit, (int status)) {
  sockets::before_process_ends();
  VERBENA_NEXT(quick_exit)(status);
}

// The device is opened long after the program has started, and is to see the settings that it started with.
VERBENA_WRAP(char*, secure_getenv, (const char* name)) {
  const std::optional<char*> value = sockets::variable_for_device(name);
  return value ? *value : VERBENA_NEXT(secure_getenv)(name);
}

static int forking(stream::Call call) {
  sockets::note_uncounted_holder();
  if (!sockets::is_programs_call()) return call();
  stream::begin_fork();
  const pid_t before = getpid();
  const int result = call();
  if (result < 0 && getpid() == before) stream::note_failed_fork();
  stream::end_fork();
  return result;
}

VERBENA_WRAP(pid_t, fork, ()) { return forking(VERBENA_NEXT(fork)); }
VERBENA_ALIAS(__fork, fork);

// A child that shared this process's memory would change the table of descriptors for both.
VERBENA_WRAP(pid_t, vfork, ()) { return wrapped_fork(); }
VERBENA_ALIAS(__vfork, vfork);

// The C library has replaced these, by calls that the switch does not see.
static void forget_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) stream::forget(fd);
}

VERBENA_WRAP(int, daemon, (int keeps_folder, int keeps_files)) {
  const int result = forking([&] { return VERBENA_NEXT(daemon)(keeps_folder, keeps_files); });
  if (result == 0 && keeps_files == 0) forget_standard_descriptors();
  return result;
}

VERBENA_WRAP(pid_t, forkpty, (int* master, char* name, const termios* modes, const winsize* size)) {
  const pid_t child = forking([&] { return VERBENA_NEXT(forkpty)(master, name, modes, size); });
  if (child == 0) forget_standard_descriptors();
  return child;
}

// Without the fork handlers, the child would not be counted among the holders of its sockets.
VERBENA_WRAP(pid_t, _Fork, ()) {
  if (sockets::is_programs_call() || VERBENA_NEXT(_Fork) == nullptr) return wrapped_fork();
  sockets::note_uncounted_holder();
  return VERBENA_NEXT(_Fork)();
}

VERBENA_WRAP(int, execve, (const char* path, char* const* arguments, char* const* variables)) {
  return sockets::exec([&] { return VERBENA_NEXT(execve)(path, arguments, variables); });
}

VERBENA_WRAP(int, execvpe, (const char* file, char* const* arguments, char* const* variables)) {
  return sockets::exec([&] { return VERBENA_NEXT(execvpe)(file, arguments, variables); });
}

VERBENA_WRAP(int, fexecve, (int fd, char* const* arguments, char* const* variables)) {
  return sockets::exec([&] { return VERBENA_NEXT(fexecve)(fd, arguments, variables); });
}

VERBENA_WRAP(int, execveat, (int folder, const char* path, char* const* arguments, char* const* variables, int flags)) {
  return static_cast<int>(syscall(SYS_execveat, folder, path, arguments, variables, flags));
}

VERBENA_WRAP(int, execv, (const char* path, char* const* arguments)) {
  return wrapped_execve(path, arguments, environ);
}
VERBENA_WRAP(int, execvp, (const char* file, char* const* arguments)) {
  return wrapped_execvpe(file, arguments, environ);
}

// The vector is on the stack, since these calls are safe in a signal handler.
static int exec_list(decltype(&wrapped_execve) exec, const char* path, const char* first, va_list rest,
                     bool has_variables) {
  va_list counting;
  va_copy(counting, rest);
  std::size_t count = 1;
  for (const char* each = first; each != nullptr; each = va_arg(counting, const char*)) ++count;
  va_end(counting);
  auto** arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (std::size_t i = 1; i < count; ++i) arguments[i] = va_arg(rest, char*);
  return exec(path, arguments, has_variables ? va_arg(rest, char**) : environ);
}

#define VERBENA_EXEC_LIST(name, exec, has_variables)                      \
  VERBENA_WRAP(int, name, (const char* path, const char* first, ...)) {   \
    va_list rest;                                                         \
    va_start(rest, first);                                                \
    const int result = exec_list(exec, path, first, rest, has_variables); \
    va_end(rest);                                                         \
    return result;                                                        \
  }
VERBENA_EXEC_LIST(execl, wrapped_execve, false)
VERBENA_EXEC_LIST(execle, wrapped_execve, true)
VERBENA_EXEC_LIST(execlp, wrapped_execvpe, false)

VERBENA_WRAP(int, posix_spawn_file_actions_adddup2, (posix_spawn_file_actions_t * actions, int fd, int target)) {
  stream::with_connection(fd, [](stream::Connection& connection) { connection.is_named_for_spawn = true; });
  return VERBENA_NEXT(posix_spawn_file_actions_adddup2)(actions, fd, target);
}

#define VERBENA_SPAWN(name)                                                                                         \
  VERBENA_WRAP(int, name,                                                                                           \
               (pid_t * child, const char* path, const posix_spawn_file_actions_t* actions,                         \
                const posix_spawnattr_t* attributes, char* const* arguments, char* const* variables)) {             \
    if (VERBENA_NEXT(name) == nullptr) return ENOSYS;                                                               \
    int error = 0;                                                                                                  \
    sockets::spawn(                                                                                                 \
        [&] { return (error = VERBENA_NEXT(name)(child, path, actions, attributes, arguments, variables)) == 0; }); \
    return error;                                                                                                   \
  }
VERBENA_SPAWN(posix_spawn)
VERBENA_SPAWN(posix_spawnp)
VERBENA_SPAWN(pidfd_spawn)
VERBENA_SPAWN(pidfd_spawnp)

VERBENA_WRAP(int, system, (const char* command)) {
  int status = 0;
  sockets::spawn([&] {
    status = VERBENA_NEXT(system)(command);
    return true;  // A failure may have come after the start.
  });
  return status;
}

VERBENA_WRAP(FILE*, popen, (const char* command, const char* mode)) {
  FILE* pipe = nullptr;
  sockets::spawn([&] { return (pipe = VERBENA_NEXT(popen)(command, mode)) != nullptr; });
  return pipe;
}
VERBENA_ALIAS(_IO_popen, popen);

// It starts a shell for each command that it substitutes.
VERBENA_WRAP(int, wordexp, (const char* words, wordexp_t* expanded, int flags)) {
  int result = 0;
  const auto expand = [&] {
    result = VERBENA_NEXT(wordexp)(words, expanded, flags);
    return true;
  };
  const std::string_view text{words};
  const bool runs_commands = (flags & WRDE_NOCMD) == 0 && (text.find("$(") != text.npos || text.find('`') != text.npos);
  runs_commands ? sockets::spawn(expand) : static_cast<void>(expand());
  return result;
}
