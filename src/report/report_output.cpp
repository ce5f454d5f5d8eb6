// System calls are raw here, because libc's are cancellation points and a preloaded library may stand in for them.
#include "report/report_output.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "os/descriptor_keeper.hpp"

namespace verbena {
namespace {

std::string_view setting(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

std::string as_text(const Report& report, const std::string& prefix) {
  std::string text = prefix + ": ";
  if (report.topic == Topic::warning) text += "warning: ";
  if (report.topic == Topic::finding) text += "finding: ";
  text += report.subject.text();
  if (report.count != 0) {
    text += " (" + std::to_string(report.count) + (report.is_final ? " like this in all)" : " like this so far)");
  }
  text += "\n  " + report.reason.text() + '\n';
  for (const std::string& line : report.details) text += "    " + line + '\n';
  return text;
}

// Bytes beyond ASCII are escaped too, since a file's name need not be UTF-8.
std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    std::array<char, 8> escaped{};
    const bool is_plain = byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\';
    std::snprintf(escaped.data(), escaped.size(), is_plain ? "%c" : "\\u%04x", byte);
    quoted += escaped.data();
  }
  return quoted + '"';
}

std::string as_json(const Report& report) {
  constexpr std::array kTopics{"refusal", "failure", "drop", "wait", "probe", "warning", "finding"};
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  std::string line =
      "{\"time_us\":" + std::to_string(now / std::chrono::microseconds{1}) + ",\"pid\":" + std::to_string(getpid()) +
      ",\"kind\":" + json_string(kTopics[static_cast<std::size_t>(report.topic)]) +
      ",\"what\":" + json_string(report.subject.text()) + ",\"why\":" + json_string(report.reason.text());
  if (report.count != 0) line += ",\"count\":" + std::to_string(report.count);
  for (const std::string& detail : report.details) {
    line += (&detail == report.details.data() ? ",\"stack\":[" : ",") + json_string(detail);
  }
  return line + (report.details.empty() ? "}\n" : "]}\n");
}

// False if there is no log.
bool write_to_log(const Report& report) {
  const std::string_view log = setting("VERBENA_LOG");
  if (log.empty()) return false;
  const bool is_json = log.ends_with(".json") || log.ends_with(".jsonl");
  const std::string text = is_json ? as_json(report) : as_text(report, "verbena[" + std::to_string(getpid()) + "]");
  if (append_to_file(log.data(), text)) return true;
  static std::atomic_flag has_complained;
  const Error why = Error::from_errno("open");
  if (!has_complained.test_and_set()) {
    write_without_signal(STDERR_FILENO,
                         as_text({Topic::failure, Error{0, "VERBENA_LOG, {}, is not used", log}, why}, "verbena"));
  }
  return false;
}

}  // namespace

int write_without_signal(long descriptor, std::string_view text) {
  sigset_t signals, before, pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  sigpending(&pending);
  const int error = syscall(SYS_write, descriptor, text.data(), text.size()) < 0 ? errno : 0;
  const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
  if ((error == EPIPE || error == EFBIG) && sigismember(&pending, raised) == 0) {
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    const timespec at_once{};
    syscall(SYS_rt_sigtimedwait, &signals, nullptr, &at_once, _NSIG / 8);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

bool append_to_file(const char* path, std::string_view text) {
  const Opening opening;
  const long file = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
  if (file < 0) return false;
  write_without_signal(file, text);
  syscall(SYS_close, file);
  return true;
}

void write_report(const Report& report) noexcept {
  try {
    if (write_to_log(report) || report.topic == Topic::probe) return;
    if (setting("VERBENA_QUIET") == "1" && report.topic != Topic::finding) return;
    write_without_signal(STDERR_FILENO, as_text(report, "verbena"));
  } catch (const std::bad_alloc&) {
    // The caller still gets its errno or status.
  }
}

}  // namespace verbena
