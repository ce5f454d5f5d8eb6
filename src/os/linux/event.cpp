#include "os/event.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "os/linux/descriptors.hpp"

namespace verbena::os {

Status Event::open() {
  VERBENA_TRY_SET(fd_, make_fd("eventfd", eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK));
  is_set_ = false;
  return {};
}

void Event::set_again() {
  const eventfd_t one = 1;
  is_set_ = true;
  syscall(SYS_write, fd(), &one, sizeof one);
}

void Event::clear() {
  eventfd_t count = 0;
  if (std::exchange(is_set_, false)) syscall(SYS_read, fd(), &count, sizeof count);
}

// It is a timer, because an eventfd is always writable and a pipe takes two descriptors.
Status ChannelEvent::open() {
  VERBENA_TRY_SET(fd_, make_fd("timerfd_create", timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC));
  return {};
}

// A kernel that is built without checkpoints cannot set the ticks. There the timer expires, a moment later.
void ChannelEvent::set() const {
  constexpr unsigned long kSetTicks = _IOW('T', 0, std::uint64_t);  // TFD_IOC_SET_TICKS; its header clashes with libc.
  constexpr itimerspec kAtOnce{.it_value = {.tv_nsec = 1}};
  const std::uint64_t ticks = 1;
  if (ioctl(fd(), kSetTicks, &ticks) != 0) timerfd_settime(fd(), 0, &kAtOnce, nullptr);
}

void ChannelEvent::clear() const {
  constexpr itimerspec kNever{};
  timerfd_settime(fd(), 0, &kNever, nullptr);
}

bool ChannelEvent::is_nonblocking() const { return (fcntl(fd(), F_GETFL) & O_NONBLOCK) != 0; }

bool ChannelEvent::wait(int fd) {
  if (fd < 0) return pause() == 0;
  std::uint64_t ticks = 0;
  return read(fd, &ticks, sizeof ticks) == sizeof ticks;
}

}  // namespace verbena::os
