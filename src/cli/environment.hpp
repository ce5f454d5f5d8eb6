#pragma once

#include <map>
#include <string>

#include "base/result.hpp"

namespace verbena::cli {

using Variables = std::map<std::string, std::string>;

// A program's RPATH is searched before LD_LIBRARY_PATH, and only preloading comes before that.
enum class Loading : bool { by_search_path, by_preloading };

// What a program gets.
struct Parts {
  bool device = true;
  bool sockets = false;
  bool checks = false;
};

// The variables that make programs load Verbena, built on their present values. Setting them twice changes nothing.
Result<Variables> loader_variables(Parts parts, Loading loading);

// Lines for a POSIX shell's `eval`.
std::string shell_exports(const Variables& variables);

}  // namespace verbena::cli
