// Turns the address of a call into the function, file and line that it came from.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct backtrace_state;

namespace verbena::check {

struct Frame {
  std::string function;  // Empty in a stripped file.
  // "/home/me/server.c:42". Without debug information "/home/me/server+0x12a4", which is what addr2line takes.
  std::string place;
};

class Symbolizer {
 public:
  // At least one. There are more if the call lies in inlined functions, and then the innermost is first.
  std::vector<Frame> frames_at(std::uintptr_t address);

 private:
  backtrace_state* state_ = nullptr;
  std::uint64_t loads_ = 0;  // How many files had been loaded when state_ was made.
};

}  // namespace verbena::check
