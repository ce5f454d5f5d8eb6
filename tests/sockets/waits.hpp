// Every call that waits for descriptors, behind the signature of poll.
#pragma once

#include <sys/epoll.h>
#include <sys/select.h>

#include <array>
#include <csignal>
#include <vector>

#include "sockets/socket.hpp"

// What a program built with _FORTIFY_SOURCE calls.
extern "C" {
int __poll_chk(pollfd* entries, nfds_t count, int timeout, size_t room);
int __ppoll_chk(pollfd* entries, nfds_t count, const timespec* timeout, const sigset_t* mask, size_t room);
}

namespace verbena::test {

struct Epoll {
  long control(int operation, int target, std::uint32_t events = 0) const {
    epoll_event event{.events = events, .data = {.u64 = tag_of(target)}};
    return outcome(epoll_ctl(fd.get(), operation, target, &event));
  }
  void add(int target, std::uint32_t events) const { must(static_cast<int>(-control(EPOLL_CTL_ADD, target, events))); }

  // The events of `target`, which must be the only descriptor that has any.
  std::uint32_t events_of(int target, int timeout_ms = 0) const {
    std::array<epoll_event, 4> events{};
    const int count = checked(epoll_wait(fd.get(), events.data(), events.size(), timeout_ms));
    if (count > 1 || (count == 1 && events[0].data.u64 != tag_of(target))) give_up("epoll reported a stranger");
    return count == 1 ? events[0].events : 0;
  }

  // All 64 bits are the program's.
  static std::uint64_t tag_of(int target) { return 0xfedc'ba98'0000'0000 | static_cast<std::uint32_t>(target); }

  os::Fd fd{checked(epoll_create1(EPOLL_CLOEXEC))};
};

struct Wait {
  std::vector<pollfd> entries;
  int timeout_ms = 0;
  const sigset_t* mask = nullptr;
  timespec timeout{timeout_ms / 1000, timeout_ms % 1000 * 1'000'000L};

  std::size_t room() const { return entries.size() * sizeof(pollfd); }

  template <class Call>
  int through_sets(const Call& call) {
    fd_set readable{}, writable{};
    for (const pollfd& entry : entries) {
      if ((entry.events & POLLIN) != 0) FD_SET(entry.fd, &readable);
      if ((entry.events & POLLOUT) != 0) FD_SET(entry.fd, &writable);
    }
    const int count = call(&readable, &writable);
    for (pollfd& entry : entries) {
      entry.revents = (FD_ISSET(entry.fd, &readable) ? POLLIN : 0) | (FD_ISSET(entry.fd, &writable) ? POLLOUT : 0);
    }
    return count;
  }

  template <class Call>
  int through_epoll(const Call& call) {
    const Epoll epoll;
    for (const pollfd& entry : entries) epoll.add(entry.fd, entry.events);
    std::vector<epoll_event> events(entries.size());
    const int count = call(epoll.fd.get(), events.data(), static_cast<int>(events.size()));
    for (const epoll_event& event : std::span{events}.first(std::max(count, 0))) {
      for (pollfd& entry : entries) {
        if (event.data.u64 == Epoll::tag_of(entry.fd)) entry.revents = static_cast<short>(event.events);
      }
    }
    return count;
  }
};

struct WaitForm {
  const char* name;
  bool takes_mask;
  int (*call)(Wait&);
};

inline constexpr std::array<WaitForm, 9> kWaitForms{{
    {"poll", false, [](Wait& w) { return poll(w.entries.data(), w.entries.size(), w.timeout_ms); }},
    {"ppoll", true, [](Wait& w) { return ppoll(w.entries.data(), w.entries.size(), &w.timeout, w.mask); }},
    {"__poll_chk", false,
     [](Wait& w) { return __poll_chk(w.entries.data(), w.entries.size(), w.timeout_ms, w.room()); }},
    {"__ppoll_chk", true,
     [](Wait& w) { return __ppoll_chk(w.entries.data(), w.entries.size(), &w.timeout, w.mask, w.room()); }},
    {"select", false,
     [](Wait& w) {
       timeval timeout{w.timeout.tv_sec, w.timeout.tv_nsec / 1000};
       return w.through_sets([&](fd_set* in, fd_set* out) { return select(FD_SETSIZE, in, out, nullptr, &timeout); });
     }},
    {"pselect", true,
     [](Wait& w) {
       return w.through_sets(
           [&](fd_set* in, fd_set* out) { return pselect(FD_SETSIZE, in, out, nullptr, &w.timeout, w.mask); });
     }},
    {"epoll_wait", false,
     [](Wait& w) {
       return w.through_epoll([&](int fd, epoll_event* to, int n) { return epoll_wait(fd, to, n, w.timeout_ms); });
     }},
    {"epoll_pwait", true,
     [](Wait& w) {
       return w.through_epoll(
           [&](int fd, epoll_event* to, int n) { return epoll_pwait(fd, to, n, w.timeout_ms, w.mask); });
     }},
    {"epoll_pwait2", true,
     [](Wait& w) {
       return w.through_epoll(
           [&](int fd, epoll_event* to, int n) { return epoll_pwait2(fd, to, n, &w.timeout, w.mask); });
     }},
}};

// The events of one descriptor, or a negated errno.
inline long wait_by(std::size_t form, int fd, short events, int timeout_ms, const sigset_t* mask = nullptr) {
  Wait wait{{{.fd = fd, .events = events}}, timeout_ms, mask};
  const long count = outcome(kWaitForms.at(form).call(wait));
  return count <= 0 ? count : wait.entries[0].revents;
}

}  // namespace verbena::test
