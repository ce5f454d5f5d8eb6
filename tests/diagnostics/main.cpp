#include <cstring>

#include "diagnostics/program.hpp"

int main(int argc, char** argv) {
  using verbena::mistakes::Program;
  for (const Program* program = Program::first; program != nullptr; program = program->next) {
    if (argc == 2 && std::strcmp(argv[1], program->name) == 0) return program->body(), 0;
  }
  std::fputs("usage: mistakes NAME, one of:\n", stderr);
  for (const Program* program = Program::first; program != nullptr; program = program->next)
    std::fprintf(stderr, "  %s\n", program->name);
  return 2;
}
