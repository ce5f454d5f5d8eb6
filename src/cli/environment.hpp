#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "config/options.hpp"

namespace verbena::cli {

using Variables = std::map<std::string, std::string>;

// What a program gets.
struct Parts {
  bool device = true;
  bool sockets = false;
  bool checks = false;
};

// Checks the variables of all options, whoever set them, so that a bad one is named before any program starts.
Result<Parts> check_environment();
Status check_option(const config::Option& option, OptionValue value);

// Where the libraries and the agent lie.
Result<std::filesystem::path> library_folder();

// The variables that make programs load Verbena, built on their present values. Setting them twice changes nothing.
Result<Variables> loader_variables(Parts parts);

// Lines for a POSIX shell's `eval`.
std::string shell_exports(const Variables& variables);

}  // namespace verbena::cli
