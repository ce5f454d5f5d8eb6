#include "os/thread.hpp"

#include <link.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "base/immovable.hpp"
#include "os/backoff.hpp"
#include "os/cancellation.hpp"
#include "os/checkers.hpp"
#include "os/descriptor_keeper.hpp"
#include "os/linux/signals.hpp"
#include "os/linux/thread_count.hpp"
#include "os/mapping.hpp"

namespace verbena::os {
namespace {

constexpr std::size_t kOwnStackSize = std::size_t{1} << 20;
constexpr std::size_t kGuardSize = std::size_t{64} << 10;  // A multiple of every page size.

// glibc counts its threads, and the one that takes the count to zero calls exit(0). Leaving Verbena's out of it makes
// the program's own last thread do that, with no polling. The count is looked up at load,
// because a thread may be started under a lock that must not wait for the loader's.
unsigned* const glibc_thread_count = find_thread_count();

std::atomic_ref<unsigned> thread_count() {
  static unsigned stand_in = 1;
  return std::atomic_ref{glibc_thread_count != nullptr ? *glibc_thread_count : stand_in};
}

// glibc counts a new thread for a moment, so the program's last one could end unnoticed while one of Verbena's starts
// another. This holds the count above zero for that time, and then triggers the exit if it has become due.
class ExitDeferred : Immovable {
 public:
  ExitDeferred() {
    unsigned count = thread_count().load();
    while (count != 0 && !thread_count().compare_exchange_weak(count, count + 1)) {
    }
    is_exiting_ = count == 0;
  }
  ~ExitDeferred() {
    if (is_exiting_ || --thread_count() != 0 || glibc_thread_count == nullptr) return;
    // The exit handlers run on a thread that ends at once, for this one may hold locks that they need.
    pthread_t last{};
    const auto end = [](void*) -> void* { return nullptr; };
    if (pthread_create(&last, nullptr, end, nullptr) == 0) pthread_detach(last);
  }

 private:
  bool is_exiting_;
};

struct ThreadStart {
  const char* name;
  void (*body)(void*);
  void* argument;
  bool works_for_switch;
};

void* run_thread(void* argument) {
  // glibc decrements the count when the thread ends, so the thread has to be back in it by then.
  struct CountedAgain {
    ~CountedAgain() { ++thread_count(); }
  } const at_end;
  const ThreadStart start = *std::unique_ptr<ThreadStart>{static_cast<ThreadStart*>(argument)};
  prctl(PR_SET_NAME, start.name);
  keep_tls_reachable();
  if (start.works_for_switch) descriptor_keeper()->begin_work_for_switch();
  start.body(start.argument);
  return nullptr;
}

// glibc takes the static thread-local storage out of each stack. This is an upper bound, but for a small reserve.
std::size_t thread_local_size() {
  std::size_t size = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* sum) {
        for (const auto& segment : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
          if (segment.p_type == PT_TLS) *static_cast<std::size_t*>(sum) += segment.p_memsz + segment.p_align;
        }
        return 0;
      },
      &size);
  return size;
}

}  // namespace

Result<Thread> Thread::start(const char* name, ThreadRuns runs, void (*body)(void*), void* argument) {
  auto start = std::make_unique<ThreadStart>(ThreadStart{name, body, argument, works_for_switch()});
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  const std::unique_ptr<pthread_attr_t, int (*)(pthread_attr_t*)> destroyed{&attributes, pthread_attr_destroy};
  std::size_t usual = 0;
  if (runs == ThreadRuns::callbacks) pthread_attr_getstacksize(&attributes, &usual);
  const std::size_t size = page_ceiling(std::max(usual, kOwnStackSize) + thread_local_size());
  VERBENA_TRY_LET(stack, Mapping::anonymous(kGuardSize + size));
  if (mprotect(stack.data(), kGuardSize, PROT_NONE) != 0) return Error::from_errno("mprotect");
  pthread_attr_setstack(&attributes, stack.data() + kGuardSize, size);
  if (runs == ThreadRuns::callbacks) pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

  const SignalsBlocked blocked{SignalsBlocked::Kind::all};
  const ExitDeferred deferred;
  Thread thread;
  thread.stack_ = {stack.data(), stack.size()};
  errno = pthread_create(&thread.handle_, &attributes, run_thread, start.get());
  // A verb's EAGAIN would promise that trying again helps.
  if (errno == EAGAIN) return Error{ENOMEM, "the process has no memory for another thread, or is at its limit of them"};
  if (errno != 0) return Error::from_errno("pthread_create");
  --thread_count();
  std::ignore = start.release();
  stack.release();
  return thread;
}

bool Thread::is_current() const { return handle_ == pthread_self(); }

// pthread_join returns a moment before the kernel has reaped the thread, so wait until its CPU clock is gone too.
void Thread::join() const {
  const NoCancellation no_cancellation;
  clockid_t clock{};
  const bool has_clock = pthread_getcpuclockid(handle_, &clock) == 0;
  pthread_join(handle_, nullptr);
  munmap(stack_.data(), stack_.size());
  const Instant deadline = Clock::now() + std::chrono::seconds{1};  // A debugger may delay the reaping.
  timespec time{};
  for (Backoff backoff; has_clock && clock_gettime(clock, &time) == 0 && Clock::now() < deadline;) backoff.pause();
}

// Linux heeds this from 6.12 on. A seccomp filter may answer the call by killing the process, as systemd's does for a
// service that is denied @resources.
void ask_for_short_time_slices() {
  struct {  // The first version of sched_attr, which older headers lack.
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime_ns, deadline_ns, period_ns;
  } attributes{};
  if (prctl(PR_GET_SECCOMP, 0, 0, 0, 0) != 0 || syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.runtime_ns = 100'000;  // The shortest.
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void cancellation_point() { pthread_testcancel(); }

NoCancellation::NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
NoCancellation::~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

bool enable_process_barrier() { return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0; }
bool process_barrier() { return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0; }

}  // namespace verbena::os
