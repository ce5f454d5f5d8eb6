#include "linux/stream/mover.hpp"

#include <sys/epoll.h>

#include <cstdlib>

#include "linux/stream/engine.hpp"
#include "linux/stream/host.hpp"
#include "linux/stream/reach.hpp"
#include "os/backoff.hpp"
#include "report/c_boundary.hpp"

namespace verbena::stream {
namespace {

// If a library's constructor is what waits, the thread waits for the dynamic linker's lock for good.
constexpr auto kPatienceWithOpening = std::chrono::seconds{1};

// Keeps the movers of a forked child's ancestors reachable, or a leak checker would report them.
Mover* abandoned_movers = nullptr;

}  // namespace

Status Mover::ensure_running() {
  if (current_ != nullptr) return {};
  auto mover = std::make_unique<Mover>();
  VERBENA_TRY(mover->start());
  current_ = mover.release();
  return {};
}

void Mover::start_early() {
  Guard guard;
  if (!without_exceptions(ensure_running)) return;
  current_.load()->is_told_to_open_ = true;
  wake();
  const os::Instant deadline = os::Clock::now() + kPatienceWithOpening;
  for (os::Backoff backoff; is_running() && current_.load()->is_told_to_open_ && os::Clock::now() < deadline;) {
    guard.unlock();
    backoff.pause();
    guard.lock();
  }
}

Result<std::uint64_t> Mover::offer(Connection& connection, const tcp::Endpoints& endpoints, bool is_opener) {
  VERBENA_TRY(ensure_running());
  current_.load()->new_offers_.push_back({&connection, ++last_offer_, endpoints, is_opener});
  wake();
  return last_offer_;
}

void Mover::wake() {
  if (Mover* mover = current_) mover->bell_.set();
}

void Mover::stop() {
  Guard guard;
  Mover* const mover = current_;
  if (mover == nullptr) return;
  mover->is_told_to_stop_ = true;
  wake();
  guard.unlock();
  mover->thread_.join();
  guard.lock();
  delete current_.exchange(nullptr);
}

std::mutex& Mover::at_work() {
  static constinit std::mutex mutex;
  return mutex;
}

void Mover::after_fork_in_child() {
  Mover* mover = current_.exchange(nullptr);
  if (mover == nullptr) return;
  mover->epoll_.reset();
  mover->bell_.close();
  if (mover->rendezvous_) mover->rendezvous_->after_fork_in_child();
  mover->ancestors_ = std::exchange(abandoned_movers, mover);
}

void Mover::before_exit() {
  if (is_exiting_.exchange(true)) return;
  const os::Instant deadline = os::Clock::now() + kPatienceWithOpening;
  for (os::Backoff backoff; is_opening_ && os::Clock::now() < deadline;) backoff.pause();
}

Status Mover::start() {
  [[maybe_unused]] static const int once = std::atexit(before_exit);  // It runs before any library's destructor.
  VERBENA_TRY_LET(epoll, make_epoll());
  epoll_ = std::move(epoll);
  VERBENA_TRY(bell_.open());
  VERBENA_TRY(add_to_epoll(epoll_.get(), bell_.fd(), EPOLLIN, nullptr));
  const auto body = [](void* self) { static_cast<Mover*>(self)->run(); };
  VERBENA_TRY_LET(thread, os::Thread::start("verbena-sockets", os::ThreadRuns::own_code, body, this));
  thread_ = thread;
  return {};
}

void Mover::run() {
  this_thread().depth = 1;
  while (!has_stopped_) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(next_tidying_.value_or(os::Instant{}) - os::Clock::now());
    std::array<epoll_event, 4> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                                 next_tidying_ ? static_cast<int>(std::max<std::int64_t>(left.count(), 0)) : -1);
    if (count < 0 && errno != EINTR) {
      report(Error{0, "no more connections will move"}, Error::from_errno("epoll_wait"));
      return;
    }
    bool has_work = count <= 0;
    for (const epoll_event& event : std::span{events}.first(std::max(count, 0))) {
      has_work = has_work || event.data.ptr == nullptr;
      if (event.data.ptr == nullptr) continue;  // Only the engine's entries have a pointer.
      const Guard guard;
      Engine::current()->serve(event.data.ptr);
    }
    if (!has_work) continue;
    const std::scoped_lock working{at_work()};
    const Status done = without_exceptions([&] { return work(); });
    if (!done) report(Error{0, "a connection may stay on TCP"}, done.error());
  }
}

Status Mover::work() {
  std::vector<Offer> offers;
  {
    const Guard guard;
    bell_.clear();
    has_stopped_ = is_told_to_stop_;
    offers.swap(new_offers_);
    std::erase_if(offers, [](const Offer& offer) { return !offer.is_open(); });
  }
  if (has_stopped_) {
    close_device();
    return {};
  }
  if (is_told_to_open_) {
    open_device();
    is_told_to_open_ = false;
  }
  for (const Offer& offer : offers) pursue(offer);
  if (!rendezvous_) return {};
  rendezvous_->take_events();
  next_tidying_ = rendezvous_->tidy();
  return {};
}

void Mover::pursue(const Offer& offer) {
  if (may_use_io_uring()) return Rendezvous::refuse(offer, Reason::io_uring, true);
  open_device();
  if (!rendezvous_) {
    return Rendezvous::refuse(offer, is_exiting_ ? Reason::exit : why_no_device_, why_no_device_ == Reason::no_device);
  }
  if (const auto why = why_out_of_reach(offer.endpoints)) return Rendezvous::refuse(offer, *why);
  rendezvous_->pursue(offer);
}

void Mover::open_device() {
  if (rendezvous_ || why_no_device_ == Reason::no_device) return;
  is_opening_ = true;
  why_no_device_ = Reason::no_device;
  const Status opened = without_exceptions([&] {
    has_verbs_ = !is_exiting_ && host::load_verbs();
    if (!has_verbs_) return Status{};
    auto rendezvous = Rendezvous::open(epoll_.get());
    if (!rendezvous && rendezvous.error().code() == EMFILE) why_no_device_ = Reason::near_limit;
    if (rendezvous && add_to_epoll(epoll_.get(), (*rendezvous)->fd(), EPOLLIN, nullptr))
      rendezvous_ = std::move(*rendezvous);
    return Status{};
  });
  is_opening_ = false;
  if (!opened) report(Error{0, "sockets stay on TCP"}, opened.error());
}

void Mover::close_device() {
  rendezvous_.reset();
  Engine::close();
  if (has_verbs_) host::close_devices();
}

}  // namespace verbena::stream
