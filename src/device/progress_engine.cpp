#include "device/progress_engine.hpp"

#include "device/queue_pair.hpp"
#include "os/backoff.hpp"

namespace verbena::device {
namespace {

// After work for a peer more usually follows, and a wake-up costs the peer tens of microseconds.
constexpr auto kServiceLinger = std::chrono::microseconds{60};

constexpr std::size_t kMostParkedRetriesOfACall = 8;  // The service thread does the rest.

}  // namespace

Status ProgressEngine::start(LocalTransport& local) {
  local_ = &local;
  os::EventLoop& loop = process_.session().loop();
  const auto retry = [this](std::uint32_t index, bool may_park) {
    QueuePair* qp = queues_.qps().find(index);
    return qp != nullptr ? qp->retry(may_park) : std::nullopt;
  };
  VERBENA_TRY(backlog_.start(
      loop, [this] { on_tick(); }, retry));
  VERBENA_TRY_LET(timer, os::Timer::create(loop, [this] { look_for_oversights(); }));
  oversight_timer_ = std::move(timer);
  return loop.watch(process_.service_notifier().fd(), [this] { on_notified(); });
}

void ProgressEngine::attend(bool waits_for_lock) {
  std::atomic<std::uint32_t>& attention = tables_.attention;
  if ((attention.load() & shm::kAttendTransport) != 0) {
    attention.fetch_and(~std::uint32_t{shm::kAttendTransport});
    local_->serve();
  }
  if ((attention.load() & ~std::uint32_t{shm::kAttendTransport}) == 0 && !backlog_.has_work()) return;
  const auto lock =
      waits_for_lock ? std::unique_lock{queues_.mutex()} : std::unique_lock{queues_.mutex(), std::try_to_lock};
  if (lock) attend_to_queues(kMostParkedRetriesOfACall);
}

void ProgressEngine::attend_to_queues(std::size_t most_parked) {
  const std::uint32_t asked = tables_.attention.fetch_and(shm::kAttendTransport);
  const auto attend_in = [](auto& registry) {
    return [&registry](std::uint32_t index) {
      if (auto* queue = registry.find(index)) queue->attend();
    };
  };
  if ((asked & shm::kAttendCqs) != 0) tables_.cqs_to_attend.take_each(attend_in(queues_.cqs()));
  if ((asked & shm::kAttendSrqs) != 0) tables_.srqs_to_attend.take_each(attend_in(queues_.srqs()));
  if ((asked & shm::kAttendQps) != 0) tables_.qps_to_attend.take_each(attend_in(queues_.qps()));
  backlog_.retry(most_parked);
}

// If the waiter's process cannot be reached, its own timer retries the request.
void ProgressEngine::wake_qp(std::uint32_t number) {
  if (number == 0) return;
  if (const auto view = local_->view_of(shm::slot_of_number(number))) (*view)->wake_qp(shm::index_of_number(number));
}

void ProgressEngine::on_notified() {
  tables_.service_is_awake.store(true);
  process_.service_notifier().clear();
  const auto woken = os::Clock::now();
  // The loop's other handlers, and whoever waits to pause it, get their turn however busy a peer keeps this one.
  for (auto until = woken, latest = woken + std::chrono::milliseconds{2};;) {
    const std::uint32_t asked = tables_.attention.load();
    if (asked != 0) on_service_thread([this] { resume_waiting_work(); });
    const auto now = os::Clock::now();
    if ((asked & shm::kAttendTransport) != 0) until = std::min(now + kServiceLinger, latest);
    if (now >= until) break;
    if (asked == 0) os::yield_cpu();
  }
  tables_.service_is_awake.store(false);
  if (tables_.attention.load() != 0) process_.view().wake_service_thread();
}

void ProgressEngine::on_tick() {
  const std::scoped_lock lock{queues_.mutex()};
  on_service_thread([this] { attend_to_queues(); });
  backlog_.schedule_next_tick();
}

void ProgressEngine::look_for_oversight_soon(std::uint32_t cq) {
  if (!overlooked_cqs_.contains(cq)) overlooked_cqs_.insert(cq);
  if (is_oversight_timer_set_.load() || is_oversight_timer_set_.exchange(true)) return;
  oversight_timer_->set(os::Clock::now() + kBetweenLooksForOversights);
}

void ProgressEngine::look_for_oversights() {
  is_oversight_timer_set_.store(false);
  const std::scoped_lock lock{queues_.mutex()};
  overlooked_cqs_.take_each([this](std::uint32_t index) {
    CompletionQueue* cq = queues_.cqs().find(index);
    if (cq != nullptr && cq->look_for_oversight()) look_for_oversight_soon(index);
  });
}

}  // namespace verbena::device
