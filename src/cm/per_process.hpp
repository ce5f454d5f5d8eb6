// The one T of a process, made on first use and never destroyed. A forked child makes its own, and must not touch the
// parent's, whose locks another thread may have held.
#pragma once

#include <atomic>
#include <memory>

#include "base/result.hpp"
#include "os/fork.hpp"

namespace verbena::cm {

// Rank is that of the lock which is held while it is made.
template <class T, LockRank Rank>
class PerProcess {
 public:
  // `make` returns a Result<std::unique_ptr<T>>.
  template <class Make>
  static Result<T*> get(Make&& make) {
    static constexpr os::ForkHandler kOnFork{.rank = Rank, .in_child = after_fork_in_child};
    os::on_fork(kOnFork);
    const std::scoped_lock lock{making_};
    if (T* object = existing()) return object;
    VERBENA_TRY_LET(made, make());
    kept_ = new Kept{std::move(made), kept_};
    current_.store(kept_->object.get(), std::memory_order_release);
    return kept_->object.get();
  }

  // If `may_forget` is true of the present object, the next get() makes another.
  template <class Test>
  static void forget_if(Test may_forget) {
    const std::scoped_lock lock{making_};
    if (T* object = existing(); object != nullptr && may_forget(*object)) current_.store(nullptr);
  }

  static T* existing() { return current_.load(std::memory_order_acquire); }  // Null until get() has made it.
  static bool is_inherited(const T* object) { return existing() != object; }

 private:
  // Keeps the objects of parent processes reachable, or a leak checker would report them.
  struct Kept {
    std::unique_ptr<T> object;
    Kept* earlier;
  };

  static void after_fork_in_child() {
    std::construct_at(&making_);
    current_.store(nullptr, std::memory_order_release);
  }

  static inline Mutex<Rank> making_;
  static inline std::atomic<T*> current_;
  static inline Kept* kept_;
};

}  // namespace verbena::cm
