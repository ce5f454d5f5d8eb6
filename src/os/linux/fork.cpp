#include "os/fork.hpp"

#include <pthread.h>

#include <array>
#include <atomic>

namespace verbena::os {
namespace {

constinit std::array<std::atomic<const ForkHandler*>, static_cast<std::size_t>(LockRank::end)> fork_handlers{};

// Bits by rank. A handler that is added during a fork must not run only its second half.
[[gnu::tls_model("initial-exec")]] thread_local constinit std::uint64_t prepared = 0;
static_assert(fork_handlers.size() <= 64);

void before_fork() {
  prepared = 0;
  for (std::size_t rank = 0; rank < fork_handlers.size(); ++rank) {
    const ForkHandler* handler = fork_handlers[rank].load();
    if (handler == nullptr || handler->before == nullptr) continue;
    handler->before();
    prepared |= std::uint64_t{1} << rank;
  }
}

template <auto Step>
void after_fork() {
  for (std::size_t rank = fork_handlers.size(); rank-- != 0;) {
    const ForkHandler* handler = fork_handlers[rank].load();
    if (handler == nullptr || handler->*Step == nullptr) continue;
    if (handler->before == nullptr || (prepared >> rank & 1) != 0) (handler->*Step)();
  }
}

}  // namespace

void on_fork(const ForkHandler& handler) {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  fork_handlers[static_cast<std::size_t>(handler.rank)].store(&handler);
  pthread_once(&once, [] {
    pthread_atfork(before_fork, after_fork<&ForkHandler::in_parent>, after_fork<&ForkHandler::in_child>);
  });
}

}  // namespace verbena::os
