#include "fabric/service_thread.hpp"

#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/c_boundary.hpp"
#include "base/report.hpp"
#include "os/thread.hpp"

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

void serve(void* argument) {
  auto* start = static_cast<Start*>(argument);
  os::EventLoop& loop = start->loop;
  RobustList list{};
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
  Start start{loop, presence};
  sem_init(&start.holds_life, 0, 0);
  VERBENA_TRY(os::start_thread("verbena", os::ThreadRuns::own_code, serve, &start));
  TEMP_FAILURE_RETRY(sem_wait(&start.holds_life));
  return {};
}

}  // namespace verbena::fabric
