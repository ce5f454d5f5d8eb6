#include "report/report.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

#include "base/saved_errno.hpp"
#include "os/call_stack.hpp"
#include "os/fork.hpp"
#include "report/errno_names.hpp"
#include "report/report_output.hpp"

namespace verbena {
namespace {

constexpr std::uint64_t kReportsInFull = 3;
constexpr std::uint64_t kRepeatsWithStackWalk = 100;

// Counts the repeats of one report. It has no lock, so that it works in a forked child whatever the parent's threads
// were doing.
struct Tally {
  struct Sample {
    MessageName name;
    Error subject;
    Error reason;
  };

  std::atomic<std::uint64_t> key;
  std::atomic<std::uint64_t> count;
  std::atomic<std::uint64_t> count_reported;
  std::atomic<const Sample*> sample;  // The first repeat that was not written, for the total at exit.
};

// A hash table with linear probing. When it is full, all further keys share the last entry.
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
    write_report({sample->name, sample->subject, sample->reason, {}, 0, count, true});
  }
}

void forget_parents_tallies() {
  for (Tally& tally : tallies) tally.count = tally.count_reported = 0;
}

void keep_sample(Tally& tally, const Tally::Sample& sample) {
  static std::atomic_flag has_handlers;
  if (!has_handlers.test_and_set()) {
    std::atexit(sum_up_at_exit);
    static constexpr os::ForkHandler kOnFork{.rank = LockRank::reports, .in_child = forget_parents_tallies};
    os::on_fork(kOnFork);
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
  key = key * 31 + message.origin;
  for (const std::string& line : message.details) key = key * 31 + std::hash<std::string>{}(line);
  return tally_of(key);
}

// A refusal is a probe only if a library made the call, and not the program itself. Walking the stack takes
// microseconds, so a frequent refusal, such as a full queue used for flow control, is taken to have the same caller.
Topic topic_of_probe(const char* source, const Report& message) {
  for (const Topic topic : {Topic::probe, Topic::refusal}) {
    if (tally_of(source, topic, message).count.load() >= kRepeatsWithStackWalk) return topic;
  }
  return os::CallStack::capture().begins_in_library() ? Topic::probe : Topic::refusal;
}

void report_unless_repeated(const char* source, Report message) {
  const SavedErrno saved_errno;
  if (message.name.is_muted()) return;
  if (message.name.topic() == Topic::probe) message.name = message.name.under(topic_of_probe(source, message));
  Tally& tally = tally_of(source, message.name.topic(), message);
  const std::uint64_t count = ++tally.count, in_full = message.details.empty() ? kReportsInFull : 1;
  if (count > in_full && !is_power_of_ten(count)) {
    if (tally.sample.load() == nullptr) keep_sample(tally, {message.name, message.subject, message.reason});
    return;
  }
  tally.count_reported.store(count);
  if (count > in_full) message.count = count;
  write_report(message);
}

}  // namespace

void report(MessageName name, const Error& subject, const Error& reason, std::span<const std::string> details,
            std::uint64_t origin) noexcept {
  report_unless_repeated(subject.rule(), {name, subject, reason, details, origin});
}

void report_refusal(const char* call, const Error& error) noexcept {
  if (error.is_postponed()) return;
  const char* code = name_of_errno(error.code());
  const Error subject{0, "{} failed with {}", call, code != nullptr ? code : "an error"};
  const auto name = MessageName::of_refusal(call, code);
  report_unless_repeated(call, {error.is_answer() ? name.under(Topic::probe) : name, subject, error});
}

}  // namespace verbena
