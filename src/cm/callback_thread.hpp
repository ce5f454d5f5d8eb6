// The thread that runs the program's callbacks, so that the service thread never waits for one. It blocks all signals,
// sleeps when it has no work, and never ends.
#pragma once

#include <deque>
#include <functional>

#include "base/lock_rank.hpp"
#include "cm/per_process.hpp"
#include "os/thread.hpp"

namespace verbena::cm {

class CallbackThread {
 public:
  // Starts it, if this process has none yet.
  static Result<CallbackThread*> get() {
    return PerProcess<CallbackThread, LockRank::cm_callback_thread>::get(
        []() -> Result<std::unique_ptr<CallbackThread>> {
          auto made = std::make_unique<CallbackThread>();
          const auto body = [](void* self) { static_cast<CallbackThread*>(self)->run(); };
          VERBENA_TRY_SET(made->thread_, os::Thread::start("verbena-cm", os::ThreadRuns::callbacks, body, made.get()));
          return made;
        });
  }

  void post(std::function<void()> work) {
    const std::scoped_lock lock{mutex_};
    queue_.push_back(std::move(work));
    posted_.notify_one();
  }
  bool is_current() const { return thread_.is_current(); }

 private:
  [[noreturn]] void run() {
    for (;;) {
      std::unique_lock lock{mutex_};
      posted_.wait(lock, [this] { return !queue_.empty(); });
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
    }
  }

  os::Thread thread_;
  Mutex<LockRank::cm_callbacks> mutex_;
  ConditionVariable posted_;
  std::deque<std::function<void()>> queue_;
};

}  // namespace verbena::cm
