#include "linux/stream/hand_over.hpp"

#include <pthread.h>

#include "linux/stream/descriptors.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/upgrade_thread.hpp"
#include "linux/stream/wait.hpp"
#include "os/fork.hpp"

namespace verbena::stream {
namespace {

std::optional<Reason> reason_for_tcp_only;
Reason reason_for_suspension = Reason::none;
os::Instant suspended_until{};
thread_local constinit int forks_begun = 0;
// Lives from the handler before a fork to those after it.
alignas(GlobalLock) std::array<std::byte, sizeof(GlobalLock)> fork_lock;
bool expects_child = false;

void before_fork() {
  begin_fork();
  new (fork_lock.data()) GlobalLock;
  expects_child = false;
  Connection::for_each([](Connection& connection) {
    connection.before_fork();
    expects_child = true;
  });
  if (expects_child) Sharing::expect_child();
}

void after_fork() {
  reinterpret_cast<GlobalLock*>(fork_lock.data())->~GlobalLock();
  end_fork();
}

void after_fork_in_child() {
  GlobalLock::forget_contenders();
  Engine::after_fork_in_child();
  UpgradeThread::after_fork_in_child();
  Waiter::after_fork_in_child();
  suspended_until = {};
  Connection::for_each([](Connection& connection) { connection.after_fork_in_child(); });
  close_held_fds_in_child();
  if (expects_child) Sharing::child_has_joined();
  after_fork();
}

}  // namespace

// All peers are told first, so that they answer in parallel.
void hand_over_all(Reason why, FunctionRef<bool(const Connection&)> is_wanted) {
  Connection::for_each([&](Connection& each) {
    if ((each.offer() != 0 || each.stream) && is_wanted(each)) each.begin_hand_over(why);
  });
  Connection::for_each([&](Connection& each) { each.finish_hand_over(why); });
}

void keep_all_on_tcp(Reason why) {
  reason_for_tcp_only = why;
  hand_over_all(why);
  if (why != Reason::exit) Connection::for_each([why](Connection& each) { each.return_to_kernel(why); });
}

std::optional<Reason> why_all_stay_on_tcp() { return reason_for_tcp_only; }

void suspend_moves(Reason why, os::Instant until) {
  reason_for_suspension = why;
  suspended_until = until;
  hand_over_all(why);
}

std::optional<Reason> why_none_may_move() {
  if (reason_for_tcp_only) return reason_for_tcp_only;
  return os::Clock::now() < suspended_until ? std::optional{reason_for_suspension} : std::nullopt;
}

void watch_forks() {
  static constexpr os::ForkHandler kOnFork{LockRank::switch_upgrade, before_fork, after_fork, after_fork_in_child};
  os::on_fork(kOnFork);
}

void begin_fork() {
  if (forks_begun++ != 0) return;
  UpgradeThread::work_mutex.lock();
  const GlobalLock lock;
  hand_over_all(Reason::fork);
}

void note_failed_fork() {
  const GlobalLock lock;
  if (std::exchange(expects_child, false)) Sharing::child_has_joined();
}

void end_fork() {
  if (--forks_begun == 0) UpgradeThread::work_mutex.unlock();
}

}  // namespace verbena::stream
