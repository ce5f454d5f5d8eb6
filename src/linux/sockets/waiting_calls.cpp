// poll, select and epoll.
#include <climits>

#include "linux/sockets/epoll_set.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/sockets/suspension.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/polling.hpp"
#include "os/linux/interposing.hpp"

using namespace verbena;

extern "C" [[noreturn]] void __chk_fail();

VERBENA_WRAP(int, poll, (pollfd * fds, nfds_t count, int timeout)) {
  return stream::poll(fds, count, stream::timeout_of(timeout), nullptr,
                      [&] { return VERBENA_NEXT(poll)(fds, count, timeout); });
}
VERBENA_ALIAS(__poll, poll);

VERBENA_WRAP(int, ppoll, (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask)) {
  const auto plain = [&] { return VERBENA_NEXT(ppoll)(fds, count, timeout, mask); };
  return stream::is_valid(timeout) ? stream::poll(fds, count, stream::timeout_of(timeout), mask, plain) : plain();
}

int stream::embedder::ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  return VERBENA_NEXT(ppoll)(fds, count, timeout, mask);
}

VERBENA_WRAP(int, __poll_chk, (pollfd * fds, nfds_t count, int timeout, size_t room)) {
  if (room / sizeof *fds < count) __chk_fail();
  return wrapped_poll(fds, count, timeout);
}

VERBENA_WRAP(int, __ppoll_chk,
             (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask, size_t room)) {
  if (room / sizeof *fds < count) __chk_fail();
  return wrapped_ppoll(fds, count, timeout, mask);
}

static int selectable_count(int count) { return sockets::is_on() ? stream::selectable_count(count) : count; }

VERBENA_WRAP(int, select, (int count, fd_set* read, fd_set* write, fd_set* except, timeval* timeout)) {
  count = selectable_count(count);
  return stream::select({count, read, write, except}, timeout,
                        [&] { return VERBENA_NEXT(select)(count, read, write, except, timeout); });
}
VERBENA_ALIAS(__select, select);

VERBENA_WRAP(int, pselect,
             (int count, fd_set* read, fd_set* write, fd_set* except, const timespec* timeout, const sigset_t* mask)) {
  count = selectable_count(count);
  return stream::pselect({count, read, write, except}, timeout, mask,
                         [&] { return VERBENA_NEXT(pselect)(count, read, write, except, timeout, mask); });
}

static int create_epoll(stream::Call call) {
  const int fd = sockets::open_for_program(call);
  if (fd >= 0 && sockets::is_on()) sockets::EpollSet::follow(fd);
  return fd;
}

VERBENA_WRAP(int, epoll_create, (int size)) {
  return create_epoll([&] { return VERBENA_NEXT(epoll_create)(size); });
}
VERBENA_WRAP(int, epoll_create1, (int flags)) {
  return create_epoll([&] { return VERBENA_NEXT(epoll_create1)(flags); });
}

VERBENA_WRAP(int, epoll_ctl, (int set, int operation, int fd, epoll_event* event)) {
  return sockets::EpollSet::control(set, operation, fd, event,
                                    [&] { return VERBENA_NEXT(epoll_ctl)(set, operation, fd, event); });
}

static int wait_for_events(int set, epoll_event* events, int most, stream::Timeout timeout, const sigset_t* mask,
                           stream::Call plain);

VERBENA_WRAP(int, epoll_wait, (int set, epoll_event* events, int most, int timeout)) {
  return wait_for_events(set, events, most, stream::timeout_of(timeout), nullptr,
                         [&] { return VERBENA_NEXT(epoll_wait)(set, events, most, timeout); });
}

VERBENA_WRAP(int, epoll_pwait, (int set, epoll_event* events, int most, int timeout, const sigset_t* mask)) {
  return wait_for_events(set, events, most, stream::timeout_of(timeout), mask,
                         [&] { return VERBENA_NEXT(epoll_pwait)(set, events, most, timeout, mask); });
}

VERBENA_WRAP(int, epoll_pwait2,
             (int set, epoll_event* events, int most, const timespec* timeout, const sigset_t* mask)) {
  const auto plain = [&] { return VERBENA_NEXT(epoll_pwait2)(set, events, most, timeout, mask); };
  if (VERBENA_NEXT(epoll_pwait2) == nullptr) return errno = ENOSYS, -1;
  return stream::is_valid(timeout) ? wait_for_events(set, events, most, stream::timeout_of(timeout), mask, plain)
                                   : plain();
}

static int wait_for_events(int set, epoll_event* events, int most, stream::Timeout timeout, const sigset_t* mask,
                           stream::Call plain) {
  if (events == nullptr || most <= 0) return plain();
  return sockets::EpollSet::wait(
      set, {events, static_cast<std::size_t>(most)}, timeout, mask, plain, [&](stream::Timeout left) {
        const std::int64_t milliseconds = left ? std::chrono::ceil<std::chrono::milliseconds>(*left).count() : -1;
        return VERBENA_NEXT(epoll_pwait)(set, events, most,
                                         static_cast<int>(std::min<std::int64_t>(milliseconds, INT_MAX)), mask);
      });
}
