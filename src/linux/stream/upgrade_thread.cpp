#include "linux/stream/upgrade_thread.hpp"

#include <sys/epoll.h>

#include <cstdlib>

#include "linux/stream/eligibility.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "os/backoff.hpp"
#include "report/c_boundary.hpp"

namespace verbena::stream {
namespace {

// Bounded, because if the caller is a library's constructor, the thread never gets the dynamic linker's lock.
constexpr auto kOpenTimeout = std::chrono::seconds{1};

// Keeps the objects that a forked child has inherited reachable, or a leak checker would report them.
UpgradeThread* inherited_threads = nullptr;

}  // namespace

Status UpgradeThread::ensure_running() {
  if (current_ != nullptr) return {};
  [[maybe_unused]] static const int once = std::atexit(before_exit);  // It runs before any library's destructor.
  auto upgrader = std::make_unique<UpgradeThread>();
  VERBENA_TRY_SET(upgrader->epoll_, make_epoll());
  VERBENA_TRY(upgrader->wakeup_.open());
  VERBENA_TRY(add_to_epoll(upgrader->epoll_.get(), upgrader->wakeup_.fd(), EPOLLIN, nullptr));
  const auto body = [](void* self) { static_cast<UpgradeThread*>(self)->run(); };
  VERBENA_TRY_SET(upgrader->thread_,
                  os::Thread::start("verbena-sockets", os::ThreadRuns::own_code, body, upgrader.get()));
  current_ = upgrader.release();
  return {};
}

void UpgradeThread::start_early() {
  GlobalLock lock;
  if (!without_exceptions(ensure_running)) return;
  current_.load()->is_told_to_open_ = true;
  wake();
  const os::Instant deadline = os::Clock::now() + kOpenTimeout;
  for (os::Backoff backoff; is_running() && current_.load()->is_told_to_open_ && os::Clock::now() < deadline;) {
    lock.unlock();
    backoff.pause();
    lock.lock();
  }
}

Result<std::uint64_t> UpgradeThread::offer(Connection& connection, const tcp::Endpoints& endpoints,
                                           bool is_active_side) {
  VERBENA_TRY(ensure_running());
  current_.load()->new_offers_.push_back({&connection, ++last_offer_, endpoints, is_active_side});
  wake();
  return last_offer_;
}

void UpgradeThread::wake() {
  if (UpgradeThread* upgrader = current_) upgrader->wakeup_.set();
}

void UpgradeThread::stop() {
  GlobalLock lock;
  UpgradeThread* const upgrader = current_;
  if (upgrader == nullptr) return;
  upgrader->is_told_to_stop_ = true;
  wake();
  lock.unlock();
  upgrader->thread_.join();
  lock.lock();
  delete current_.exchange(nullptr);
}

void UpgradeThread::after_fork_in_child() {
  UpgradeThread* upgrader = current_.exchange(nullptr);
  if (upgrader == nullptr) return;
  upgrader->epoll_.reset();
  upgrader->wakeup_.close();
  if (upgrader->connector_) upgrader->connector_->after_fork_in_child();
  upgrader->ancestors_ = std::exchange(inherited_threads, upgrader);
}

void UpgradeThread::before_exit() {
  if (is_exiting_.exchange(true)) return;
  const os::Instant deadline = os::Clock::now() + kOpenTimeout;
  for (os::Backoff backoff; is_opening_ && os::Clock::now() < deadline;) backoff.pause();
}

void UpgradeThread::run() {
  this_thread().depth = 1;
  while (!has_stopped_) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(next_reap_.value_or(os::Instant{}) - os::Clock::now());
    std::array<epoll_event, 4> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                                 next_reap_ ? static_cast<int>(std::max<std::int64_t>(left.count(), 0)) : -1);
    if (count < 0 && errno != EINTR) {
      report("stays-on-tcp", Error{0, "no more connections will move"}, Error::from_errno("epoll_wait"));
      return;
    }
    bool has_work = count <= 0;
    for (const epoll_event& event : std::span{events}.first(std::max(count, 0))) {
      has_work = has_work || event.data.ptr == nullptr;
      if (event.data.ptr == nullptr) continue;  // Only the engine's entries have a pointer.
      const GlobalLock lock;
      Engine::current()->serve(event.data.ptr);
    }
    if (!has_work) continue;
    const std::scoped_lock working{work_mutex};
    const Status done = without_exceptions([&] { return work(); });
    if (!done) report("stays-on-tcp", Error{0, "a connection may stay on TCP"}, done.error());
  }
}

Status UpgradeThread::work() {
  std::vector<Offer> offers;
  {
    const GlobalLock lock;
    wakeup_.clear();
    has_stopped_ = is_told_to_stop_;
    offers.swap(new_offers_);
    std::erase_if(offers, [](const Offer& offer) { return !offer.is_open(); });
  }
  if (has_stopped_) {
    connector_.reset();
    Engine::close();
    if (has_verbs_) embedder::close_devices();
    return {};
  }
  if (is_told_to_open_) {
    open_device();
    is_told_to_open_ = false;
  }
  for (const Offer& offer : offers) handle_offer(offer);
  if (!connector_) return {};
  connector_->take_events();
  next_reap_ = connector_->reap();
  return {};
}

void UpgradeThread::handle_offer(const Offer& offer) {
  if (may_use_io_uring()) return Connector::refuse(offer, Reason::io_uring, true);
  open_device();
  if (!connector_) {
    return Connector::refuse(offer, is_exiting_ ? Reason::exit : why_no_device_, why_no_device_ == Reason::no_device);
  }
  if (const auto why = why_unreachable(offer.endpoints)) return Connector::refuse(offer, *why);
  connector_->handle_offer(offer);
}

void UpgradeThread::open_device() {
  if (connector_ || why_no_device_ == Reason::no_device) return;
  is_opening_ = true;
  why_no_device_ = Reason::no_device;
  const Status opened = without_exceptions([&] {
    has_verbs_ = !is_exiting_ && embedder::load_verbs();
    if (!has_verbs_) return Status{};
    auto connector = Connector::open(epoll_.get());
    if (!connector && connector.error().code() == EMFILE) why_no_device_ = Reason::near_limit;
    if (connector && add_to_epoll(epoll_.get(), (*connector)->fd(), EPOLLIN, nullptr))
      connector_ = std::move(*connector);
    return Status{};
  });
  is_opening_ = false;
  if (!opened) report("stays-on-tcp", Error{0, "sockets stay on TCP"}, opened.error());
}

}  // namespace verbena::stream
