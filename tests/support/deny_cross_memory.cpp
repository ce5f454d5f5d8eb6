// Runs a command with process_vm_readv and process_vm_writev forbidden, and if asked, without memory files too.
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "support/cross_memory_filter.hpp"

int main(int argc, char** argv) {
  const bool denies_file = argc > 1 && argv[1] == std::string_view{"--and-memory-file"};
  char** command = argv + (denies_file ? 2 : 1);
  if (*command == nullptr) {
    std::fputs("usage: deny_cross_memory [--and-memory-file] COMMAND [ARGUMENT...]\n", stderr);
    return 2;
  }
  if (!verbena::test::deny_cross_memory() || (denies_file && !verbena::test::deny_memory_file())) {
    std::perror("deny_cross_memory: seccomp");
    return 126;
  }
  execvp(*command, command);
  std::perror(*command);
  return 127;
}
