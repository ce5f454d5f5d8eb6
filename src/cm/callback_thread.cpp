#include "cm/callback_thread.hpp"

#include <memory>

#include "cm/per_process.hpp"

namespace verbena::cm {

Result<CallbackThread*> CallbackThread::get() {
  return PerProcess<CallbackThread>::get([]() -> Result<std::unique_ptr<CallbackThread>> {
    std::unique_ptr<CallbackThread> thread{new CallbackThread};
    VERBENA_TRY(thread->start());
    return thread;
  });
}

Status CallbackThread::start() {
  const auto body = [](void* self) { static_cast<CallbackThread*>(self)->run(); };
  VERBENA_TRY_LET(thread, os::Thread::start("verbena-cm", os::ThreadRuns::callbacks, body, this));
  thread_ = thread;
  return {};
}

void CallbackThread::post(std::function<void()> work) {
  const std::scoped_lock lock{mutex_};
  queue_.push_back(std::move(work));
  posted_.notify_one();
}

bool CallbackThread::is_current() const { return thread_.is_current(); }

void CallbackThread::run() {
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
