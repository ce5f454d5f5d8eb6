// What the command needs of the system in order to run a program.
#pragma once

#include <filesystem>
#include <span>

#include "cli/environment.hpp"

namespace verbena::cli {

// Where the libraries and the agent are installed.
Result<std::filesystem::path> library_folder();

// The variables that make programs load Verbena, built on their present values. Setting them twice changes nothing.
Result<Variables> loader_variables(Parts parts);
void set_variable(const std::string& name, const std::string& value);

// Warns if `program` will not load Verbena, and starts the processes that run beside it. `arguments` are those of main.
Status prepare_launch(const char* program, Parts parts, std::span<char*> arguments);
// Becomes the program. It returns only if that fails, with an errno value.
int launch(char** program);

bool prints_to_terminal();

}  // namespace verbena::cli
