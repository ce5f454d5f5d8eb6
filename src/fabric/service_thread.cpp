#include "fabric/service_thread.hpp"

#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/c_boundary.hpp"
#include "base/report.hpp"
#include "os/signals.hpp"
#include "os/thread_in_sight.hpp"

namespace verbena::fabric {
namespace {

struct Start {
  os::EventLoop& loop;
  Presence& presence;
  sem_t holds_life;
};

// A robust list of one futex. It takes the place of libc's list for this thread, which locks no robust mutex.
struct RobustList {
  robust_list_head head;
  robust_list entry;
};

// Where the call is refused the word stays zero, and the agent alone marks it.
void hold(std::atomic<std::uint32_t>& life, RobustList& list) {
  list.entry.next = &list.head.list;
  list.head = {.list = {&list.entry},
               .futex_offset = reinterpret_cast<long>(&life) - reinterpret_cast<long>(&list.entry)};
  if (syscall(SYS_set_robust_list, &list.head, sizeof list.head) != 0) return;
  life.store(static_cast<std::uint32_t>(gettid()), std::memory_order_release);
}

void* serve(void* argument) {
  auto* start = static_cast<Start*>(argument);
  os::EventLoop& loop = start->loop;
  RobustList list{};
  prctl(PR_SET_NAME, "verbena");
  os::keep_thread_in_sight();
  hold(start->presence.life, list);
  sem_post(&start->holds_life);
  for (;;) {
    const Status status = without_exceptions([&] {
      loop.run_once();
      return Status{};
    });
    if (!status) report(Error{0, "the service thread dropped an event"}, status.error());
  }
}

}  // namespace

Status start_service_thread(os::EventLoop& loop, Presence& presence) {
  const NoCancellation no_cancellation;
  const os::AllSignalsBlocked blocked;
  Start start{loop, presence};
  sem_init(&start.holds_life, 0, 0);
  pthread_t thread{};
  errno = pthread_create(&thread, nullptr, serve, &start);
  // A verb's EAGAIN would promise that trying again helps.
  if (errno == EAGAIN) return Error{ENOMEM, "the process has no memory for another thread, or is at its limit of them"};
  if (errno != 0) return Error::from_errno("pthread_create");
  pthread_detach(thread);
  TEMP_FAILURE_RETRY(sem_wait(&start.holds_life));
  return {};
}

}  // namespace verbena::fabric
