#include "stream/mover.hpp"

#include <sys/epoll.h>

#include <cstdlib>

#include "base/c_boundary.hpp"
#include "os/backoff.hpp"
#include "os/thread.hpp"
#include "stream/engine.hpp"
#include "stream/host.hpp"
#include "stream/reach.hpp"

namespace verbena::stream {
namespace {

// If exit is called from a library's constructor, the thread waits for the dynamic linker's lock for good.
constexpr auto kPatienceAtExit = std::chrono::seconds{1};

// Keeps the movers of a forked child's ancestors reachable, or a leak checker would report them.
Mover* abandoned_movers = nullptr;

// The engine's entry is the one with a pointer.
Status watch_input(int epoll, int fd) {
  epoll_event event{.events = EPOLLIN};
  return checked("epoll_ctl", epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
}

}  // namespace

Result<std::uint64_t> Mover::offer(Connection& connection, const tcp::Endpoints& endpoints, bool is_opener) {
  if (current_ == nullptr) {
    auto mover = std::make_unique<Mover>();
    VERBENA_TRY(mover->start());
    current_ = mover.release();
  }
  current_->new_offers_.push_back({&connection, ++last_offer_, endpoints, is_opener});
  wake();
  return last_offer_;
}

void Mover::wake() {
  if (current_ != nullptr && !std::exchange(current_->is_rung_, true)) current_->bell_.ring();
}

std::mutex& Mover::at_work() {
  static constinit std::mutex mutex;
  return mutex;
}

void Mover::abandon_in_child() {
  Mover* mover = std::exchange(current_, nullptr);
  if (mover == nullptr) return;
  mover->epoll_.reset();
  mover->bell_.close();
  if (mover->rendezvous_) mover->rendezvous_->abandon_in_child();
  mover->ancestors_ = std::exchange(abandoned_movers, mover);
}

void Mover::before_exit() {
  if (is_exiting_.exchange(true)) return;
  const os::Instant deadline = os::Clock::now() + kPatienceAtExit;
  for (os::Backoff backoff; is_opening_ && os::Clock::now() < deadline;) backoff.pause();
}

Status Mover::start() {
  [[maybe_unused]] static const int once = std::atexit(before_exit);  // It runs before any library's destructor.
  VERBENA_TRY_LET(epoll, own_descriptor(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
  epoll_ = std::move(epoll);
  VERBENA_TRY(bell_.open());
  VERBENA_TRY(watch_input(epoll_.get(), bell_.fd()));
  const auto body = [](void* self) { static_cast<Mover*>(self)->run(); };
  VERBENA_TRY(os::start_thread("verbena-sockets", os::ThreadRuns::own_code, body, this));
  return {};
}

void Mover::run() {
  this_thread().depth = 1;
  for (;;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(next_tidying_.value_or(os::Instant{}) - os::Clock::now());
    std::array<epoll_event, 3> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                                 next_tidying_ ? static_cast<int>(std::max<std::int64_t>(left.count(), 0)) : -1);
    if (count < 0 && errno != EINTR) {
      report(Error{0, "no more connections will move"}, Error::from_errno("epoll_wait"));
      for (;;) pause();
    }
    const auto ready = std::span{events}.first(std::max(count, 0));
    const bool engine_has_news =
        std::ranges::any_of(ready, [](const auto& event) { return event.data.ptr != nullptr; });
    if (engine_has_news) {
      const Guard guard;
      Engine::current()->gather();
    }
    if (engine_has_news && count == 1) continue;
    const std::scoped_lock working{at_work()};
    const Status done = without_exceptions([&] { return work(); });
    if (!done) report(Error{0, "a connection may stay on TCP"}, done.error());
  }
}

Status Mover::work() {
  std::vector<Offer> offers;
  {
    const Guard guard;
    if (std::exchange(is_rung_, false)) bell_.silence();
    offers.swap(new_offers_);
    std::erase_if(offers, [](const Offer& offer) { return !offer.is_open(); });
  }
  for (const Offer& offer : offers) pursue(offer);
  if (!rendezvous_) return {};
  rendezvous_->take_events();
  next_tidying_ = rendezvous_->tidy();
  return {};
}

void Mover::pursue(const Offer& offer) {
  if (may_use_io_uring()) return Rendezvous::refuse(offer, Reason::io_uring, true);
  if (!std::exchange(has_tried_device_, true)) open_device();
  if (!rendezvous_) return Rendezvous::refuse(offer, is_exiting_ ? Reason::exit : Reason::no_device, true);
  if (const auto why = why_out_of_reach(offer.endpoints)) return Rendezvous::refuse(offer, *why);
  rendezvous_->pursue(offer);
}

void Mover::open_device() {
  is_opening_ = true;
  const Status opened = without_exceptions([&] {
    if (is_exiting_ || !host::load_verbs()) return Status{};
    auto rendezvous = Rendezvous::open(epoll_.get());
    if (rendezvous && watch_input(epoll_.get(), (*rendezvous)->fd())) rendezvous_ = std::move(*rendezvous);
    return Status{};
  });
  is_opening_ = false;
  if (!opened) report(Error{0, "sockets stay on TCP"}, opened.error());
}

}  // namespace verbena::stream
