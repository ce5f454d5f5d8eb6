// Inspects a program's ELF file, to tell whether the loader will give it Verbena's libraries.
#pragma once

#include <string>

namespace verbena::cli {

struct ProgramTraits {
  bool is_static = false;
  bool gains_privileges = false;  // Setuid, setgid or file capabilities: the loader then ignores the environment.
  bool is_go = false;
};

// Of the file that execvp would run. All false for a script, and for what cannot be found or read.
ProgramTraits inspect_program(const std::string& name);

}  // namespace verbena::cli
