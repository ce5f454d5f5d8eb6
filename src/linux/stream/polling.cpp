#include "linux/stream/polling.hpp"

#include <fcntl.h>

#include <bit>
#include <climits>
#include <memory_resource>

#include "base/immovable.hpp"
#include "base/saved_errno.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "os/descriptor_keeper.hpp"
#include "os/linux/proc_file.hpp"

namespace verbena::stream {
namespace {

// Small sets need no heap, which a signal handler may not use.
struct Arena {
  alignas(std::max_align_t) std::array<std::byte, 1024> room;
  std::pmr::monotonic_buffer_resource memory{room.data(), room.size()};
};

// If none of the connections has a stream, the kernel can answer. The caller then counts as a reader of each, so that
// no peer starts to use a ring meanwhile.
class KernelPoll : Immovable {
 public:
  KernelPoll(std::span<const pollfd> fds, Arena& arena) : counted_(&arena.memory) {
    for (const pollfd& each : fds) {
      Entry* entry = Table::find(each.fd);
      if (entry == nullptr) continue;
      Connection* connection = Connection::from(entry);
      if (connection == nullptr) entry->on_poll();
      if (connection == nullptr || !suffices_) continue;
      suffices_ = !connection->has_stream;
      if (!suffices_) continue;
      counted_.push_back(connection);
      ++connection->kernel_readers;
      if (connection->sharing.is_passive) with_connection(each.fd, [](Connection&) {});
      suffices_ = !connection->has_stream;
    }
  }
  ~KernelPoll() {
    for (Connection* connection : counted_) --connection->kernel_readers;
  }

  bool suffices() const { return suffices_; }

 private:
  std::pmr::vector<Connection*> counted_;
  bool suffices_ = true;
};

Connection* connection_with_stream(int fd) {
  Connection* connection = Connection::use(fd);
  return connection != nullptr && connection->stream ? connection : nullptr;
}

// Fills in `fds`, and leaves in `others` those that the kernel answers for. A count, or a negative errno value.
int scan(std::span<pollfd> fds, std::pmr::vector<pollfd>& others) {
  others.clear();
  for (pollfd& each : fds) {
    Connection* connection = connection_with_stream(each.fd);
    each.revents = connection != nullptr ? events_for(*connection, each.events) : short{0};
    if (connection == nullptr && each.fd >= 0) others.push_back(each);
  }
  if (!others.empty() && tcp::poll_kernel(others) < 0) return -errno;
  auto answer = others.begin();
  int ready = 0;
  for (pollfd& each : fds) {
    if (answer != others.end() && answer->fd == each.fd) each.revents = (answer++)->revents;
    ready += each.revents != 0 ? 1 : 0;
  }
  return ready;
}

// Empty, with the time that is left in `timeout`, if no stream is left and the kernel can answer. `count_ready` turns
// the number of ready entries into the call's result, or into 0 to wait on.
std::optional<int> poll_streams(std::span<pollfd> fds, Timeout& timeout, const sigset_t* mask, Arena& arena,
                                FunctionRef<int(int)> count_ready) {
  std::pmr::vector<pollfd> others{&arena.memory};
  others.reserve(fds.size() + Wait::kSpareEntries);
  pthread_testcancel();
  GlobalLock lock;
  Wait wait{lock, timeout, mask};
  if (Engine::current() != nullptr) Engine::current()->poll();
  const auto has_stream = [](const pollfd& each) { return connection_with_stream(each.fd) != nullptr; };
  for (bool has_polled_sockets = false; std::ranges::any_of(fds, has_stream);) {
    const int scanned = scan(fds, others);
    if (const int ready = scanned > 0 ? count_ready(scanned) : scanned) return ready;
    if (!std::exchange(has_polled_sockets, true) && Engine::current()->poll_sockets_if_due(os::Clock::now())) continue;
    if (std::ranges::none_of(fds, has_stream)) break;
    if (!others.empty()) others.resize(others.size() + Wait::kSpareEntries);
    const Wait::Outcome outcome = wait.pause(nullptr, others);
    if (outcome != Wait::Outcome::retry) return outcome == Wait::Outcome::timed_out ? 0 : -EINTR;
  }
  timeout = wait.time_left();
  return std::nullopt;
}

// A negative errno value becomes -1.
template <class Body>
int with_errno(Body body) {
  try {
    return libc_result(body());
  } catch (const std::bad_alloc&) {
    return libc_result(-ENOMEM);  // As the kernel answers.
  }
}

struct Answer {
  int count;  // Or a negative errno value.
  bool is_the_kernels;
};

Answer poll_mixed(std::span<pollfd> fds, Timeout timeout, const sigset_t* mask, Arena& arena, Call plain,
                  FunctionRef<int(int)> count_ready) {
  if (const KernelPoll kernel{fds, arena}; kernel.suffices()) {
    const int count = plain();
    return {count < 0 ? -errno : count, true};
  }
  for (;;) {
    if (const auto count = poll_streams(fds, timeout, mask, arena, count_ready)) return {*count, false};
    const KernelPoll kernel{fds, arena};
    if (!kernel.suffices()) continue;
    const os::Instant began = os::Clock::now();
    const timespec time = to_timespec(timeout.value_or(os::Duration{}));
    const int found = embedder::ppoll(fds.data(), fds.size(), timeout ? &time : nullptr, mask);
    if (found <= 0) return {found < 0 ? -errno : 0, false};
    if (const int count = count_ready(found)) return {count, false};
    if (timeout) timeout = std::max(*timeout - (os::Clock::now() - began), os::Duration{});
  }
}

constexpr int kBitsOfAWord = NFDBITS;
// The bits of select()'s three sets, and the events that count for each.
constexpr std::array<short, 3> kAsked{POLLIN, POLLOUT, POLLPRI};
constexpr std::array<short, 3> kAnswers{POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

// The sets may be larger than fd_set.
fd_mask& word_of(fd_set* set, int fd) { return reinterpret_cast<fd_mask*>(set)[fd / kBitsOfAWord]; }
fd_mask mask_of(int fd) { return static_cast<fd_mask>(1UL << (fd % kBitsOfAWord)); }

void list(const std::array<fd_set*, 3>& sets, int count, std::pmr::vector<pollfd>& fds) {
  for (int first = 0; first < count; first += kBitsOfAWord) {
    unsigned long any = 0;
    for (fd_set* set : sets) any |= set != nullptr ? word_of(set, first) : 0;
    for (; any != 0 && first + std::countr_zero(any) < count; any &= any - 1) {
      pollfd& entry = fds.emplace_back(pollfd{.fd = first + std::countr_zero(any)});
      for (std::size_t i = 0; i < sets.size(); ++i) {
        if (sets[i] != nullptr && (word_of(sets[i], first) & mask_of(entry.fd)) != 0) entry.events |= kAsked[i];
      }
    }
  }
}

bool answers(const pollfd& entry, std::size_t set) {
  return (entry.events & kAsked[set]) != 0 && (entry.revents & kAnswers[set]) != 0;
}

int count_selected(std::span<pollfd> fds) {
  int ready = 0;
  for (const pollfd& entry : fds) {
    if ((entry.revents & POLLNVAL) != 0) return -EBADF;
    for (std::size_t set = 0; set < kAsked.size(); ++set) ready += answers(entry, set) ? 1 : 0;
  }
  // poll() reports a hang-up even if select() has not asked for it. Such entries are disabled, or no wait would last.
  for (pollfd& entry : fds) {
    if (ready == 0 && entry.revents != 0) entry = {.fd = ~entry.fd};
  }
  return ready;
}

// Sets `is_own` unless the kernel has answered.
int select_mixed(const DescriptorSets& given, Timeout timeout, const sigset_t* mask, Call plain, bool& is_own) {
  if (given.count <= 0 || Table::limit() == 0 || is_internal_call()) return plain();
  return with_errno([&] {
    const std::array<fd_set*, 3> sets{given.read, given.write, given.except};
    Arena arena;
    std::pmr::vector<pollfd> fds{&arena.memory};
    list(sets, given.count, fds);
    const Answer answer = poll_mixed(fds, timeout, mask, arena, plain, [&](int) { return count_selected(fds); });
    is_own = !answer.is_the_kernels;
    if (!is_own || answer.count < 0) return answer.count;
    for (const pollfd& entry : fds) {
      const int fd = entry.fd < 0 ? ~entry.fd : entry.fd;
      for (std::size_t i = 0; i < sets.size(); ++i) {
        if (sets[i] != nullptr && !answers(entry, i)) word_of(sets[i], fd) &= ~mask_of(fd);
      }
    }
    return answer.count;
  });
}

}  // namespace

Timeout timeout_of(int milliseconds) { return milliseconds < 0 ? Timeout{} : std::chrono::milliseconds{milliseconds}; }

Timeout timeout_of(const timespec* time) {
  if (time == nullptr || time->tv_sec > INT_MAX || !is_valid(time)) return std::nullopt;
  return std::chrono::seconds{time->tv_sec} + std::chrono::nanoseconds{time->tv_nsec};
}

bool is_valid(const timespec* time) {
  return time == nullptr || (time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < 1'000'000'000);
}

short events_for(Connection& connection, short wanted) {
  const int asked = (wanted & POLLRDHUP) | ((wanted & (POLLIN | POLLRDNORM)) != 0 ? POLLIN : 0) |
                    ((wanted & (POLLOUT | POLLWRNORM)) != 0 ? POLLOUT : 0);
  return static_cast<short>(with_synonyms(connection.readiness(static_cast<short>(asked))) &
                            (wanted | POLLERR | POLLHUP));
}

int poll(pollfd* fds, nfds_t count, Timeout timeout, const sigset_t* mask, Call plain) {
  if (fds == nullptr || count > Table::kSize || Table::limit() == 0 || is_internal_call()) return plain();
  return with_errno([&] {
    Arena arena;
    return poll_mixed({fds, count}, timeout, mask, arena, plain, [](int found) { return found; }).count;
  });
}

// The kernel reads a set no further than its descriptor table goes, and programs rely on that to pass a huge count with
// a small set. Verbena's own descriptors enlarge that table, so this finds the size that it would have without them.
int selectable_count(int count) {
  if (count <= FD_SETSIZE || Table::at(count - 1) != nullptr) return count;
  const SavedErrno saved_errno;
  const auto is_programs = [](int fd) { return descriptor_keeper() == nullptr || !descriptor_keeper()->is_kept(fd); };
  if (is_programs(count - 1) && fcntl(count - 1, F_GETFD) >= 0) return count;
  unsigned size = FD_SETSIZE;
  const auto reaches_count = [&](int fd) {
    if (is_programs(fd)) size = std::max(size, std::bit_ceil(fd + 1U));
    return size >= static_cast<unsigned>(count);
  };
  return os::scan_descriptors(reaches_count).value_or(true) ? count : static_cast<int>(size);
}

int pselect(const DescriptorSets& sets, const timespec* timeout, const sigset_t* mask, Call plain) {
  bool is_own = false;
  return is_valid(timeout) ? select_mixed(sets, timeout_of(timeout), mask, plain, is_own) : plain();
}

int select(const DescriptorSets& sets, timeval* timeout, Call plain) {
  if (timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0)) return plain();
  const bool is_timed = timeout != nullptr && timeout->tv_sec <= INT_MAX;
  const Timeout whole =
      is_timed ? std::chrono::seconds{timeout->tv_sec} + std::chrono::microseconds{timeout->tv_usec} : Timeout{};
  const os::Instant began = is_timed ? os::Clock::now() : os::Instant{};
  bool is_own = false;
  const int result = select_mixed(sets, whole, nullptr, plain, is_own);
  if (is_own && is_timed) {
    const timespec left = to_timespec(*whole - (os::Clock::now() - began));
    *timeout = {left.tv_sec, left.tv_nsec / 1000};
  }
  return result;
}

}  // namespace verbena::stream
