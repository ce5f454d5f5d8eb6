// Runs a command with process_vm_readv and process_vm_writev forbidden.
#include <unistd.h>

#include <cstdio>

#include "support/cross_memory_filter.hpp"

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: deny_cross_memory COMMAND [ARGUMENT...]\n", stderr);
    return 2;
  }
  if (!verbena::test::deny_cross_memory()) {
    std::perror("deny_cross_memory: seccomp");
    return 126;
  }
  execvp(argv[1], argv + 1);
  std::perror(argv[1]);
  return 127;
}
