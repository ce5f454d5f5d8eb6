#pragma once

#include <linux/futex.h>
#include <semaphore.h>

#include "base/result.hpp"
#include "os/event_loop.hpp"
#include "os/thread.hpp"
#include "shm/process_file.hpp"

namespace verbena::fabric {

// The thread that runs a process's event loop. Peers take its end for the death of the process.
class ServiceThread {
 public:
  // Returns once it holds `presence.life`.
  Status start(os::EventLoop& loop, shm::Presence& presence);
  void stop();
  void after_fork_in_child();

 private:
  void run();
  void hold_life();

  os::EventLoop* loop_ = nullptr;
  shm::Presence* presence_ = nullptr;
  os::Thread thread_;
  sem_t holds_life_{};
  std::unique_ptr<os::Timer> stop_timer_;  // Only the socket switch stops the thread.
  bool is_stopped_ = false;
  // A robust list of one futex. It takes the place of libc's list for this thread, which locks no robust mutex.
  robust_list_head head_{};
  robust_list entry_{};
};

}  // namespace verbena::fabric
