#include "report/report.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/saved_errno.hpp"
#include "os/call_stack.hpp"
#include "report/report_output.hpp"

namespace verbena {
namespace {

constexpr std::uint64_t kReportsInFull = 3;
constexpr std::uint64_t kHabit = 100;

// No lock, so that it works in a forked child whatever the parent's threads were doing.
struct Tally {
  struct Sample {
    Topic topic;
    Error subject;
    Error reason;
  };

  std::atomic<std::uint64_t> key;
  std::atomic<std::uint64_t> count;
  std::atomic<std::uint64_t> count_reported;
  std::atomic<const Sample*> sample;  // From the first repeat that is held back.
};

// The last one is for all that find no other.
std::array<Tally, 512> tallies;

Tally& tally_of(std::uint64_t key) {
  const std::size_t size = tallies.size() - 1;
  for (std::size_t probe = 0; probe < size; ++probe) {
    Tally& tally = tallies[(key + probe) % size];
    std::uint64_t holder = tally.key.load();
    if ((holder == 0 && tally.key.compare_exchange_strong(holder, key)) || holder == key) return tally;
  }
  return tallies.back();
}

void sum_up_at_exit() {
  for (const Tally& tally : tallies) {
    const Tally::Sample* sample = tally.sample.load();
    const std::uint64_t count = tally.count.load();
    if (sample == nullptr || count <= tally.count_reported.load()) continue;
    write_report({sample->topic, sample->subject, sample->reason, {}, count, true});
  }
}

void forget_parents_tallies() {
  for (Tally& tally : tallies) tally.count = tally.count_reported = 0;
}

void hold_back(Tally& tally, const Tally::Sample& sample) {
  static std::atomic_flag has_handlers;
  if (!has_handlers.test_and_set()) {
    std::atexit(sum_up_at_exit);
    pthread_atfork(nullptr, nullptr, forget_parents_tallies);
  }
  const auto* copy = new (std::nothrow) Tally::Sample{sample};
  if (const Tally::Sample* none = nullptr; !tally.sample.compare_exchange_strong(none, copy)) delete copy;
}

bool is_power_of_ten(std::uint64_t count) {
  while (count % 10 == 0) count /= 10;
  return count == 1;
}

Tally& tally_of(const char* source, Topic topic, const Report& message) {
  const auto number = [](const char* literal) { return reinterpret_cast<std::uint64_t>(literal); };
  std::uint64_t key = (number(message.reason.rule()) * 31 + number(source)) * 31 + static_cast<unsigned>(topic);
  for (const std::string& line : message.details) key = key * 31 + std::hash<std::string>{}(line);
  return tally_of(key);
}

// Topic::probe stands only if a library has asked. Finding out takes microseconds, so what has become a habit, such as
// a full queue for flow control, is taken to have the same caller as before.
Topic topic_of_probe(const char* source, const Report& message) {
  for (const Topic topic : {Topic::probe, Topic::refusal}) {
    if (tally_of(source, topic, message).count.load() >= kHabit) return topic;
  }
  return CallStack::capture().begins_in_library() ? Topic::probe : Topic::refusal;
}

void report_unless_repeated(const char* source, Report message) {
  Tally& tally = tally_of(source, message.topic, message);
  const std::uint64_t count = ++tally.count, in_full = message.details.empty() ? kReportsInFull : 1;
  if (count > in_full && !is_power_of_ten(count)) {
    if (tally.sample.load() == nullptr) hold_back(tally, {message.topic, message.subject, message.reason});
    return;
  }
  tally.count_reported.store(count);
  if (count > in_full) message.count = count;
  write_report(message);
}

void report_from(const char* source, Report message) {
  const SavedErrno saved_errno;
  if (message.topic == Topic::probe) message.topic = topic_of_probe(source, message);
  report_unless_repeated(source, message);
}

}  // namespace

void report(Topic topic, const Error& subject, const Error& reason, std::span<const std::string> details) noexcept {
  report_from(subject.rule(), {topic, subject, reason, details});
}

void report_refusal(const char* call, const Error& error) noexcept {
  const char* name = strerrorname_np(error.code());
  const Error subject{0, "{} failed with {}", call, name != nullptr ? name : "an error"};
  report_from(call, {error.is_answer() ? Topic::probe : Topic::refusal, subject, error});
}

}  // namespace verbena
