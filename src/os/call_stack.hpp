#pragma once

#include <link.h>

#include <array>
#include <cstdint>
#include <span>

namespace verbena {

// The calls that have led a thread to where it is, innermost first. Each is an address within its instruction.
class CallStack {
 public:
  [[gnu::noinline]] static CallStack capture();

  // Without those at the start that lie in this library.
  std::span<const std::uintptr_t> calls() const;
  // Whether the verbs or the RDMA CM were called by a shared library rather than by the program's own file.
  bool begins_in_library() const;

 private:
  std::array<std::uintptr_t, 24> addresses_{};
  std::uint32_t size_ = 0;
};

// The loaded file that holds an address, or null. The program's own has an empty name.
const link_map* module_of(std::uintptr_t address);

}  // namespace verbena
