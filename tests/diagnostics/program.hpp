// `mistakes NAME` runs the program of that name. It exits with 0 if it got the answers that an adapter gives.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace verbena::mistakes {

struct Program {
  Program(const char* its_name, void (*its_body)()) : name(its_name), body(its_body), next(first) { first = this; }

  static inline const Program* first = nullptr;
  const char* name;
  void (*body)();
  const Program* next;
};

inline void expect(bool holds, const char* what, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
  std::_Exit(1);
}

}  // namespace verbena::mistakes

#define EXPECT(condition) verbena::mistakes::expect(condition, #condition, __FILE__, __LINE__)

#define PROGRAM(name)                           \
  void name();                                  \
  const Program name##_program{#name, &(name)}; \
  void name()
