#include "cm/callback_thread.hpp"

#include <memory>

#include "cm/per_process.hpp"
#include "os/signals.hpp"
#include "os/thread_in_sight.hpp"

namespace verbena::cm {

Result<CallbackThread*> CallbackThread::get() {
  return PerProcess<CallbackThread>::get([]() -> Result<std::unique_ptr<CallbackThread>> {
    std::unique_ptr<CallbackThread> thread{new CallbackThread};
    VERBENA_TRY(thread->start());
    return thread;
  });
}

Status CallbackThread::start() {
  const os::AllSignalsBlocked inherited_by_the_thread;
  const int code = pthread_create(
      &thread_, nullptr, [](void* self) -> void* { static_cast<CallbackThread*>(self)->run(); }, this);
  if (code != 0) return Error{code, "the thread for callbacks could not be started"};
  pthread_setname_np(thread_, "verbena-cm");
  pthread_detach(thread_);
  return {};
}

void CallbackThread::post(std::function<void()> work) {
  const std::scoped_lock lock{mutex_};
  queue_.push_back(std::move(work));
  posted_.notify_one();
}

bool CallbackThread::is_current() const { return pthread_equal(thread_, pthread_self()) != 0; }

void CallbackThread::run() {
  os::keep_thread_in_sight();
  for (;;) {
    std::unique_lock lock{mutex_};
    posted_.wait(lock, [this] { return !queue_.empty(); });
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work();
  }
}

}  // namespace verbena::cm
