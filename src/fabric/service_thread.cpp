#include "fabric/service_thread.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "os/cancellation.hpp"
#include "os/descriptor_keeper.hpp"
#include "report/c_boundary.hpp"
#include "report/report.hpp"

namespace verbena::fabric {

Status ServiceThread::start(os::EventLoop& loop, shm::Presence& presence) {
  const os::NoCancellation no_cancellation;
  loop_ = &loop;
  presence_ = &presence;
  if (works_for_switch()) {
    VERBENA_TRY_LET(timer, os::Timer::create(loop, [this] { is_stopped_ = true; }));
    stop_timer_ = std::move(timer);
  }
  sem_init(&holds_life_, 0, 0);
  const auto body = [](void* self) { static_cast<ServiceThread*>(self)->run(); };
  VERBENA_TRY_LET(thread, os::Thread::start("verbena", os::ThreadRuns::own_code, body, this));
  thread_ = thread;
  TEMP_FAILURE_RETRY(sem_wait(&holds_life_));
  return {};
}

void ServiceThread::stop() {
  stop_timer_->set(os::Instant{});
  thread_.join();
}

void ServiceThread::after_fork_in_child() {
  if (stop_timer_) stop_timer_->after_fork_in_child();
}

// Where the call is refused the word stays zero, and the agent alone marks it.
void ServiceThread::hold_life() {
  entry_.next = &head_.list;
  head_ = {.list = {&entry_},
           .futex_offset = reinterpret_cast<long>(&presence_->life) - reinterpret_cast<long>(&entry_)};
  if (syscall(SYS_set_robust_list, &head_, sizeof head_) != 0) return;
  presence_->life.store(static_cast<std::uint32_t>(gettid()), std::memory_order_release);
}

void ServiceThread::run() {
  hold_life();
  sem_post(&holds_life_);
  while (!is_stopped_) {
    const Status status = without_exceptions([&] {
      loop_->run_once();
      return Status{};
    });
    if (!status) report(Error{0, "the service thread dropped an event"}, status.error());
  }
}

}  // namespace verbena::fabric
