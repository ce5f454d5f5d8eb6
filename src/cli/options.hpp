#pragma once

#include <span>
#include <string_view>

#include "base/result.hpp"
#include "cli/environment.hpp"

namespace verbena::cli {

// An option of `run` and `env`, which does no more than set its variable.
struct Option {
  enum class Form : std::uint8_t { value, list, path, flag };

  const char* name;
  const char* values;
  const char* variable;
  Status (*check)(const char* source, std::string_view text);
  const char* help;
  Form form = Form::value;
  const char* bare_value = nullptr;  // What a flag sets if it has no "=".
};

std::span<const Option> options();

// Checks the variables of all options, whoever set them, so that a bad one is named before any program starts.
Result<Parts> check_environment();

}  // namespace verbena::cli
