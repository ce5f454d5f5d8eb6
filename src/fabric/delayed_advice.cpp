#include "fabric/delayed_advice.hpp"

#include "os/descriptor_keeper.hpp"
#include "report/report.hpp"

namespace verbena::fabric {
namespace {

constexpr std::size_t kMostSilentHosts = 64;
constexpr std::chrono::seconds kTimeToFindAPort{1};

}  // namespace

void DelayedAdvice::expect_answer(const IpAddress& host, std::uint64_t service_id) {
  if (works_for_switch()) return;  // It stays on TCP, and the program does not wait.
  const std::scoped_lock lock{mutex_};
  if (silent_hosts_.size() == kMostSilentHosts) return;
  silent_hosts_.try_emplace(host, Request{service_id, os::Clock::now() + kLongWait});
  set_timer();
}

void DelayedAdvice::stop_expecting(const IpAddress& host) {
  const std::scoped_lock lock{mutex_};
  silent_hosts_.erase(host);
}

void DelayedAdvice::note_taken_port(const Error& refusal) {
  if (works_for_switch()) return;
  const std::scoped_lock lock{mutex_};
  taken_port_ = {refusal, taken_port_ ? taken_port_->deadline : os::Clock::now() + kTimeToFindAPort};
  set_timer();
}

void DelayedAdvice::note_free_port() {
  const std::scoped_lock lock{mutex_};
  taken_port_.reset();
}

void DelayedAdvice::before_exit() {
  const std::unique_lock lock{mutex_, std::try_to_lock};
  if (lock && taken_port_) report_taken_port();
}

// The timer is never put off, so a burst of connections sets it once.
void DelayedAdvice::set_timer() {
  os::Instant next = taken_port_ ? taken_port_->deadline : os::Instant::max();
  for (const auto& [host, request] : silent_hosts_) next = std::min(next, request.deadline);
  if (next >= timer_deadline_.value_or(os::Instant::max())) return;
  if (!timer_) {
    auto timer = os::Timer::create(loop_, [this] { on_deadline(); });
    if (!timer) return;
    timer_ = std::move(*timer);
  }
  timer_deadline_ = next;
  timer_->set(next);
}

void DelayedAdvice::on_deadline() {
  const std::scoped_lock lock{mutex_};
  const os::Instant now = os::Clock::now();
  if (taken_port_ && taken_port_->deadline <= now) report_taken_port();
  std::erase_if(silent_hosts_, [&](const auto& entry) {
    const auto& [host, request] = entry;
    if (request.deadline <= now) report_silence(host, request.service_id);
    return request.deadline <= now;
  });
  timer_deadline_.reset();
  set_timer();
}

void DelayedAdvice::report_silence(const IpAddress& host, std::uint64_t service_id) {
  const Error unexplained{0,
                          "nothing has come back from UDP port {}; run the program there with --address {} and the "
                          "same --udp-port, and let that port through the firewalls",
                          udp_port_, host};
  report("connect-waiting", Error{0, "a connection to {} has had no answer for {} s", host, kLongWait.count()},
         neighbours_.explain_no_listener(host, service_id).value_or(unexplained));
}

void DelayedAdvice::report_taken_port() {
  report("port-taken", Error{0, "the program did not get the port that it asked for"}, taken_port_->refusal);
  taken_port_.reset();
}

}  // namespace verbena::fabric
