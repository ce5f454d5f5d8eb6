// The program's resource limits. Verbena takes at most a small share of each, and checks again when one changes.
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "linux/sockets/own_descriptors.hpp"
#include "linux/sockets/settings.hpp"
#include "linux/sockets/suspension.hpp"
#include "linux/stream/eligibility.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/upgrade_thread.hpp"
#include "os/linux/interposing.hpp"
#include "os/linux/proc_file.hpp"

namespace verbena::sockets {
namespace {

constexpr std::uint64_t kShare = 16;
constexpr std::uint64_t kUnlimited = UINT64_MAX;
constexpr std::uint64_t kMiB = 1 << 20;

// What the device needs once, and what each link needs if it has a peer process of its own.
struct Need {
  std::uint64_t once, each;
  bool fits(std::uint64_t links, std::uint64_t room) const { return once + links * each <= room / kShare; }
};
constexpr Need kAddressSpace{320 * kMiB, 17 * kMiB}, kPrivateMemory{16 * kMiB, kMiB}, kMemory{4 * kMiB, kMiB * 6 / 10};
constexpr Need kTasks{3, 0};
constexpr int kDescriptorsOfTheDevice = 36, kDescriptorsOfAddresses = 20, kDescriptorsOfSharing = 4;

std::uint64_t soft_limit(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : kUnlimited;
}

std::uint64_t less(std::uint64_t limit, std::uint64_t used) { return limit - std::min(limit, used); }

std::uint64_t unused(int resource, std::string_view label_in_status) {
  const std::uint64_t limit = soft_limit(resource);
  if (limit == kUnlimited) return limit;
  return less(limit, 1024 * os::number_in_file("/proc/thread-self/status", label_in_status).value_or(0));
}

// The limit is on all of the user's tasks, of which only the host's total is known. That matters under a low one.
std::uint64_t unused_tasks() {
  constexpr std::uint64_t kAmple = 4096;
  const std::uint64_t limit = soft_limit(RLIMIT_NPROC);
  // Root is exempt. And if the program may start no task at all, threads that are already running cost it nothing.
  if (getuid() == 0 || (limit <= 1 && stream::UpgradeThread::is_running())) return kUnlimited;
  struct sysinfo host {};
  return limit >= kAmple || sysinfo(&host) != 0 ? limit : less(limit, host.procs);
}

struct ControlGroup {
  std::uint64_t memory = kUnlimited;  // The limit itself, since the page cache fills whatever is unused.
  std::uint64_t unused_tasks = kUnlimited;
};

// Narrows the limits by those of the group and of all above it. In version 1, each controller has a folder of its own.
void narrow_by(ControlGroup& narrowest, const char* controller, std::string_view group) {
  const auto number_in = [&](const char* file) {
    std::array<char, PATH_MAX> path;
    std::snprintf(path.data(), path.size(), "/sys/fs/cgroup/%s%.*s/%s", controller, static_cast<int>(group.size()),
                  group.data(), file);
    return os::number_in_file(path.data());
  };
  const char* const memory_file = controller[0] == '\0' ? "memory.max" : "memory.limit_in_bytes";
  for (;; group = group.substr(0, group.rfind('/'))) {
    narrowest.memory = std::min(narrowest.memory, number_in(memory_file).value_or(kUnlimited));
    if (const auto most = number_in("pids.max")) {
      narrowest.unused_tasks = std::min(narrowest.unused_tasks, less(*most, number_in("pids.current").value_or(0)));
    }
    if (group.empty()) return;
  }
}

// Each line is NUMBER:CONTROLLER:/GROUP.
ControlGroup read_control_group() {
  ControlGroup narrowest;
  os::find_line("/proc/thread-self/cgroup", [&](std::string_view line) {
    const std::size_t start = line.find(':') + 1, end = line.find(":/", start);
    for (const char* controller : {"", "memory", "pids"}) {
      if (end == line.npos || line.substr(start, end - start) != controller) continue;
      narrow_by(narrowest, controller, line.substr(end + 1, line.find_last_not_of("/\n") - end));
    }
    return false;
  });
  return narrowest;
}

// Needs the lock.
const ControlGroup& control_group() {
  static constinit ControlGroup known;
  static constinit os::Instant read_at{};
  if (const os::Instant now = os::Clock::now(); read_at == os::Instant{} || now - read_at > std::chrono::seconds{1}) {
    known = read_control_group();
    read_at = now;
  }
  return known;
}

// The device's shared memory is one huge sparse file, which any limit on the size of files forbids.
bool fits_limits(std::size_t links) {
  return kAddressSpace.fits(links, unused(RLIMIT_AS, "VmSize:")) &&
         kPrivateMemory.fits(links, unused(RLIMIT_DATA, "VmData:")) && kMemory.fits(links, control_group().memory) &&
         kTasks.fits(0, std::min(unused_tasks(), control_group().unused_tasks)) &&
         soft_limit(RLIMIT_FSIZE) == kUnlimited;
}

// A server that forbids itself new tasks, as HAProxy does, could not start Verbena's threads later.
void before_changing_limit(int resource, const rlimit& limit) {
  if (resource != RLIMIT_NPROC || limit.rlim_cur > 1 || getuid() == 0 || stream::Table::limit() == 0) return;
  stream::GlobalLock lock;
  const bool may_move = !stream::why_none_may_move() && !stream::embedder::is_near_limit(stream::Table::limit(), 0);
  lock.unlock();
  if (may_move) stream::UpgradeThread::start_early();
}

void recheck_limits() {
  if (!stream::UpgradeThread::is_running()) return;
  stream::GlobalLock lock;
  const bool fits = fits_limits(stream::Engine::link_count());
  lock.unlock();
  if (!fits) suspend(stream::Reason::near_limit);
}

int changing_limit(int resource, const rlimit* own_limit, FunctionRef<int()> call) {
  if (!is_programs_call()) return call();
  if (own_limit != nullptr) before_changing_limit(resource, *own_limit);
  int result = 0;
  {
    const own_descriptors::OpeningBarrier barrier;
    result = call();
  }
  if (result == 0 && own_limit != nullptr) recheck_limits();
  return result;
}

}  // namespace

// A sanitizer calls it before it can check any code, and before this library's constructors.
VERBENA_WRAP(__attribute__((no_sanitize("address", "thread"))) int, setrlimit, (int resource, const rlimit* limit)) {
  if (os::found_at_load<"setrlimit"> == nullptr) {
    return reinterpret_cast<decltype(&wrapped_setrlimit)>(dlsym(RTLD_NEXT, "setrlimit"))(resource, limit);
  }
  return changing_limit(resource, limit, [&] { return VERBENA_NEXT(setrlimit)(resource, limit); });
}
VERBENA_ALIAS(setrlimit64, setrlimit);

VERBENA_WRAP(int, prlimit, (pid_t process, int resource, const rlimit* limit, rlimit* before)) {
  const bool is_own = process == 0 || (is_on() && process == getpid());
  return changing_limit(resource, is_own ? limit : nullptr,
                        [&] { return VERBENA_NEXT(prlimit)(process, resource, limit, before); });
}
VERBENA_ALIAS(prlimit64, prlimit);

}  // namespace verbena::sockets

bool verbena::stream::embedder::is_near_limit(int fd, std::size_t links) {
  const int of_device = sockets::kDescriptorsOfTheDevice +
                        (fabric_has_addresses() ? sockets::kDescriptorsOfAddresses : 0) +
                        (is_fabric_shared() ? sockets::kDescriptorsOfSharing : 0);
  const int descriptors = Engine::current() != nullptr ? 2 : of_device;
  return !sockets::own_descriptors::have_room(fd, descriptors) || !sockets::fits_limits(links + 1);
}
