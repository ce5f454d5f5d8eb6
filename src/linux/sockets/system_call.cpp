// syscall(), through which a program can make any of the calls that the switch follows.
#include "linux/sockets/system_call.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "linux/sockets/inheritance.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/sockets/suspension.hpp"
#include "os/cancellation.hpp"
#include "os/linux/interposing.hpp"
#include "os/linux/newer_headers.hpp"

using namespace verbena;

namespace {

using Arguments = std::array<long, 6>;

void keep_polled_on_tcp(const pollfd* fds, std::size_t count) {
  if (fds == nullptr || stream::Table::limit() == 0) return;
  for (const pollfd& each : std::span{fds, count}) stream::keep_on_tcp(each.fd, stream::Reason::call);
}

void before_system_call(long number, const Arguments& all) {
  const auto keep_on_tcp = [&](std::size_t place) {
    stream::keep_on_tcp(static_cast<int>(all[place]), stream::Reason::call);
  };
  switch (number) {
    case SYS_io_uring_setup: return sockets::keep_all_on_tcp(stream::Reason::io_uring);
    case SYS_seccomp: return sockets::before_seccomp(all[0], all[1], all[2]);
    case SYS_prctl: return sockets::before_prctl(static_cast<int>(all[0]), all[1], all[2]);
    case SYS_unshare: return sockets::before_unshare(all[0]);
    case SYS_setns: return sockets::before_unshare(0);
    case SYS_clone: return sockets::before_clone(all[0]);
    case SYS_clone3:  // Its arguments begin with the flags. Without them it is a probe.
      return all[0] != 0 ? sockets::before_clone(*reinterpret_cast<const std::uint64_t*>(all[0])) : void();
    case SYS_exit_group: return sockets::before_process_ends();
#if defined(SYS_fork)
    case SYS_fork:
    case SYS_vfork: return sockets::before_clone(0);
    case SYS_select: return sockets::keep_all_on_tcp(stream::Reason::call);
    case SYS_poll:
#endif
    case SYS_ppoll: return keep_polled_on_tcp(reinterpret_cast<const pollfd*>(all[0]), all[1]);
    case SYS_pselect6: return sockets::keep_all_on_tcp(stream::Reason::call);
    case SYS_splice: keep_on_tcp(2); return keep_on_tcp(0);
    case SYS_sendfile: keep_on_tcp(1); return keep_on_tcp(0);
    case SYS_connect:
    case SYS_ioctl:
    case SYS_setsockopt:
    case SYS_read:
    case SYS_readv:
    case SYS_preadv2:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_write:
    case SYS_writev:
    case SYS_pwritev2:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_shutdown: return keep_on_tcp(0);
    default: return;
  }
}

// The calls that are made through their wrappers. Cancellation is disabled, as syscall() is no cancellation point.
std::optional<long> follow(long number, const Arguments& all, FunctionRef<long()> plain) {
  const auto integer = [&](std::size_t place) { return static_cast<int>(all[place]); };
  const auto wait_in_epoll = [&](long mask) {
    return epoll_pwait(integer(0), reinterpret_cast<epoll_event*>(all[1]), integer(2), integer(3),
                       reinterpret_cast<const sigset_t*>(mask));
  };
  const auto without_cancellation = [](auto call) {
    const os::NoCancellation no_cancellation;
    return call();
  };
  switch (number) {
    case SYS_close: return without_cancellation([&] { return sockets::close(integer(0)); });
    case SYS_close_range: return sockets::close_range(all[0], all[1], integer(2));
    case SYS_dup: return dup(integer(0));
    case SYS_dup3: return dup3(integer(0), integer(1), integer(2));
    case SYS_fcntl: return stream::control(integer(0), integer(1), reinterpret_cast<void*>(all[2]), plain);
    case SYS_epoll_ctl: return epoll_ctl(integer(0), integer(1), integer(2), reinterpret_cast<epoll_event*>(all[3]));
    case SYS_epoll_pwait: return without_cancellation([&] { return wait_in_epoll(all[4]); });
#if defined(SYS_dup2)
    case SYS_dup2: return dup2(integer(0), integer(1));
    case SYS_epoll_wait: return without_cancellation([&] { return wait_in_epoll(0); });
#endif
    case SYS_execve:
    case SYS_execveat: return sockets::exec(plain);
    case SYS_sendmsg: return sockets::send_with_rights(reinterpret_cast<const msghdr*>(all[1]), plain);
    default: return std::nullopt;
  }
}

}  // namespace

// It is also called on stacks that a sanitizer does not know, by the child that starts the agent.
VERBENA_WRAP(__attribute__((no_sanitize("address", "thread"))) long, syscall, (long number, ...)) {
  va_list rest;
  va_start(rest, number);
  Arguments all;
  for (long& argument : all) argument = va_arg(rest, long);
  va_end(rest);
  const auto plain = [&] { return VERBENA_NEXT(syscall)(number, all[0], all[1], all[2], all[3], all[4], all[5]); };
  if (stream::is_internal_call()) return plain();
  before_system_call(number, all);
  if (!sockets::is_on()) return plain();
  const std::optional<long> result = follow(number, all, plain);
  return result ? *result : plain();
}
