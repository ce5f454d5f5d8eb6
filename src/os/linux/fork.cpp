#include "os/fork.hpp"

#include <pthread.h>

#include <array>
#include <atomic>

namespace verbena::os {
namespace {

constinit std::array<std::atomic<const ForkHandler*>, static_cast<std::size_t>(LockRank::end)> fork_handlers{};

template <auto Step, bool Ascends>
void run_fork_handlers() {
  for (std::size_t done = 0; done < fork_handlers.size(); ++done) {
    const ForkHandler* handler = fork_handlers[Ascends ? done : fork_handlers.size() - 1 - done].load();
    if (handler != nullptr && handler->*Step != nullptr) (handler->*Step)();
  }
}

}  // namespace

void on_fork(const ForkHandler& handler) {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  fork_handlers[static_cast<std::size_t>(handler.rank)].store(&handler);
  pthread_once(&once, [] {
    pthread_atfork(run_fork_handlers<&ForkHandler::before, true>, run_fork_handlers<&ForkHandler::in_parent, false>,
                   run_fork_handlers<&ForkHandler::in_child, false>);
  });
}

}  // namespace verbena::os
