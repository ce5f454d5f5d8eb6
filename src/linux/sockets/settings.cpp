#include "linux/sockets/settings.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include "config/options.hpp"
#include "linux/stream/connection_log.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/global_lock.hpp"
#include "os/linux/proc_file.hpp"

namespace verbena::sockets {
namespace {

// A move costs about what this much traffic does on TCP.
constexpr std::int64_t kBytesBeforeMove = 1024 * 1024;
constexpr std::int64_t kCallsBeforeMove = 64;

std::atomic<bool> switch_is_on{false};
bool switch_has_been_on = false;
std::atomic<bool> device_is_own{false};
stream::embedder::Policy chosen_policy{false, true, kBytesBeforeMove, kBytesBeforeMove / kCallsBeforeMove};
std::vector<std::string>* variables_at_load = nullptr;

char* variable_at_load(const char* name) {
  if (variables_at_load == nullptr) return nullptr;
  const std::size_t length = std::string_view{name}.size();
  for (std::string& variable : *variables_at_load) {
    if (variable.starts_with(name) && variable[length] == '=') return &variable[length + 1];
  }
  return nullptr;
}

OptionValue value_at_load(const char* name) {
  const char* value = variable_at_load(name);
  return {name, value != nullptr ? value : ""};
}

Status parse_settings() {
  const OptionValue scope = value_at_load(config::variable_of("--sockets"));
  if (scope.text.empty()) return {};
  VERBENA_TRY(scope.require(scope.is_one_of({"fabric", "all"}), "fabric or all"));
  chosen_policy.crosses_fabrics = scope.text == "all";

  if (const OptionValue after = value_at_load(config::variable_of("--sockets-after")); !after.text.empty()) {
    std::uint64_t bytes = 0;
    VERBENA_TRY(after.require(parse_number(after.text, bytes), "a number of bytes"));
    chosen_policy.traffic_before_move = static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, INT64_MAX / 2));
    chosen_policy.least_traffic_of_a_call = 0;
  }
  // The filters that `verbena run` found, such as a container's, are taken to allow what Verbena needs.
  const auto trusted_filters = os::number_after("", value_at_load(config::kSocketsFiltersVariable).text);
  if (trusted_filters && os::seccomp_filter_count() > *trusted_filters) return {};
  switch_is_on = switch_has_been_on = true;

  const auto [variable, log] = value_at_load(config::variable_of("--sockets-log"));
  const stream::GlobalLock lock;
  const Status opened = log.empty() ? Status{} : stream::connection_log::open(log.data());
  if (!opened) report("log-failed", Error{0, "{} is '{}', which cannot be written", variable, log}, opened.error());
  return {};
}

}  // namespace

void read_settings() {
  if (getauxval(AT_SECURE) != 0 || environ == nullptr) return;
  variables_at_load = new std::vector<std::string>;
  for (char** each = environ; *each != nullptr; ++each) {
    if (std::string_view{*each}.starts_with(config::kVariablePrefix)) variables_at_load->emplace_back(*each);
  }
  if (const Status parsed = parse_settings(); !parsed)
    report("stays-on-tcp", Error{0, "sockets stay on TCP"}, parsed.error());
}

bool is_on() { return switch_is_on.load(std::memory_order_relaxed); }
bool is_programs_call() { return is_on() && !stream::is_internal_call(); }
void set_off() { switch_is_on = false; }
bool has_been_on() { return switch_has_been_on; }

void note_device_is_own() { device_is_own = true; }

// The device is made quiet. A killed peer fails a request, which is routine to a TCP program and needs no report.
std::optional<char*> variable_for_device(const char* name) {
  static std::array<char, 2> yes{"1"};
  const std::string_view asked{name};
  if (!asked.starts_with(config::kVariablePrefix) || (!device_is_own && !stream::is_internal_call()))
    return std::nullopt;
  return device_is_own && asked == config::variable_of("--quiet") ? yes.data() : variable_at_load(name);
}

}  // namespace verbena::sockets

const verbena::stream::embedder::Policy& verbena::stream::embedder::policy() { return sockets::chosen_policy; }
