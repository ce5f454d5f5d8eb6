#pragma once

#include <atomic>
#include <future>

#include "sockets/connection.hpp"

namespace verbena::test {

// A thread of the process that makes it, which by then sleeps in its work.
class Sleeper {
 public:
  explicit Sleeper(const std::function<long()>& work) {
    result_ = std::async(std::launch::async, [this, work] {
      id_ = gettid();
      return work();
    });
    if (!eventually([this] { return id_ != 0 && is_asleep(id_); })) give_up("the thread never slept");
  }
  long result() { return result_.get(); }

 private:
  std::atomic<pid_t> id_ = 0;
  std::future<long> result_;
};

}  // namespace verbena::test
