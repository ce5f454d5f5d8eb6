#include "config/variables.hpp"

#include <unistd.h>

#include "config/option_text.hpp"
#include "report/report.hpp"

namespace verbena::config {
namespace {

constexpr const char* kKnownVariables[] = {
    "VERBENA_ADDRESS",     "VERBENA_CAPTURE", "VERBENA_CHECK",         "VERBENA_DEVICES",
    "VERBENA_FABRIC",      "VERBENA_FAULT",   "VERBENA_LIKE",          "VERBENA_LIMITS",
    "VERBENA_LINK_LAYER",  "VERBENA_LOG",     "VERBENA_MAP",           "VERBENA_NO_DEVICE",
    "VERBENA_QUIET",       "VERBENA_SOCKETS", "VERBENA_SOCKETS_AFTER", "VERBENA_SOCKETS_FILTERS",
    "VERBENA_SOCKETS_LOG", "VERBENA_TESTING", "VERBENA_TRANSPORT",     "VERBENA_UDP_PORT"};

}  // namespace

void warn_of_unknown_variables() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry, name = assignment.substr(0, assignment.find('='));
    if (!name.starts_with("VERBENA_") || std::ranges::count(kKnownVariables, name) != 0) continue;
    report(Error{0, "the variable {} has no effect", name},
           Error{0, "did you mean {}? `verbena run --help` lists them all", nearest_word(name, kKnownVariables)});
  }
}

}  // namespace verbena::config
