#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "base/result.hpp"
#include "os/thread.hpp"

namespace verbena::cm {

// Runs the program's callbacks, so that the service thread never waits for one. It blocks all signals, sleeps when it
// has no work, and never ends.
class CallbackThread {
 public:
  static Result<CallbackThread*> get();  // Starts it, if this process has none yet.

  void post(std::function<void()> work);
  bool is_current() const;

 private:
  CallbackThread() = default;
  Status start();
  [[noreturn]] void run();

  os::Thread thread_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> queue_;
};

}  // namespace verbena::cm
