#include "rdmacm/warnings.hpp"

#include <unistd.h>

#include <cstdlib>

#include "config/option_text.hpp"
#include "os/descriptor_keeper.hpp"
#include "report/report.hpp"

namespace verbena::rdmacm {
namespace {

// The switch's use of the RDMA CM is not the program's to change.
bool is_checking() {
  const char* text = secure_getenv("VERBENA_CHECK");
  std::uint64_t seed = 0;
  return text != nullptr && parse_number(text, seed) && seed != 0 && !works_for_switch();
}

}  // namespace

void warn_under_check(const char* subject, const Error& reason) {
  if (is_checking()) report(Topic::warning, Error{0, subject}, reason);
}

Credentials Credentials::note() {
  Credentials now;
  auto& [real_user, user, saved_user] = now.users_;
  auto& [real_group, group, saved_group] = now.groups_;
  now.is_noted_ = is_checking() && getresuid(&real_user, &user, &saved_user) == 0 &&
                  getresgid(&real_group, &group, &saved_group) == 0;
  return now;
}

void Credentials::warn_if_changed() const {
  if (!is_noted_) return;
  const Credentials now = note();
  if (!now.is_noted_ || (now.users_ == users_ && now.groups_ == groups_)) return;
  warn_under_check(
      "an event channel is used after the process has changed its credentials",
      Error{0, "on Linux every call on it and on its ids fails with EACCES; make it after setuid and setgid"});
}

}  // namespace verbena::rdmacm
