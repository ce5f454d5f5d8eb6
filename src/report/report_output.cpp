#include "report/report_output.hpp"

#include <atomic>
#include <new>

#include "os/process.hpp"
#include "report/json_line.hpp"

namespace verbena {
namespace {

std::string as_text(const Report& report, const std::string& prefix) {
  std::string text = prefix + ": ";
  if (report.name.topic() == Topic::warning) text += "warning: ";
  if (report.name.topic() == Topic::finding) text += "finding: ";
  text += report.subject.text();
  if (report.count != 0) {
    text += " (" + std::to_string(report.count) + (report.is_final ? " like this in all)" : " like this so far)");
  }
  text += " [" + report.name.text() + "]\n  " + report.reason.text() + '\n';
  for (const std::string& line : report.details) text += "    " + line + '\n';
  return text;
}

std::string as_json(const Report& report) {
  constexpr std::array kTopics{"refusal", "failure", "drop", "wait", "probe", "warning", "finding"};
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  JsonLine line;
  line.add("time_us", now / std::chrono::microseconds{1}).add("pid", os::process_id());
  line.add("kind", kTopics[static_cast<std::size_t>(report.name.topic())]);
  line.add("name", report.name.text());
  line.add("what", report.subject.text()).add("why", report.reason.text());
  if (report.count != 0) line.add("count", report.count);
  if (!report.details.empty()) line.add("stack", report.details);
  return line.text();
}

// False if there is no log, or it cannot be opened.
bool write_to_log(const Report& report) {
  const std::string_view log = os::environment(kLogVariable);
  if (log.empty()) return false;
  const bool is_json = log.ends_with(".json") || log.ends_with(".jsonl");
  const std::string text =
      is_json ? as_json(report) : as_text(report, "verbena[" + std::to_string(os::process_id()) + "]");
  if (append_to_file(log.data(), text)) return true;
  static std::atomic_flag has_complained;
  const Error why = Error::from_errno("open");
  if (!has_complained.test_and_set() && !MessageName{"log-failed"}.is_muted()) {
    write_to_standard_error(
        as_text({"log-failed", Error{0, "{}, {}, is not used", kLogVariable, log}, why}, "verbena"));
  }
  return false;
}

}  // namespace

void write_report(const Report& report) noexcept {
  try {
    if (write_to_log(report) || report.name.topic() == Topic::probe) return;
    if (os::environment(kQuietVariable) == "1" && report.name.topic() != Topic::finding) return;
    write_to_standard_error(as_text(report, "verbena"));
  } catch (const std::bad_alloc&) {
    // The caller still gets its errno or status.
  }
}

}  // namespace verbena
