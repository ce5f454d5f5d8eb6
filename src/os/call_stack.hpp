// Captures a thread's call stack, and tells whose code each call lies in.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace verbena::os {

// Which loaded file holds an address. `other_verbena` is the InfiniBand CM, NetworkDirect or a preloaded library.
enum class CodeOwner : std::uint8_t { program, verbs, rdma_cm, other_verbena, library };
CodeOwner owner_of_code(std::uintptr_t address);

class CallStack {
 public:
  [[gnu::noinline]] static CallStack capture();

  // Innermost first. Each is an address within the call instruction.
  std::span<const std::uintptr_t> calls() const { return {addresses_.data(), size_}; }

  // Whether the verbs or the RDMA CM were called by a shared library rather than by the program's own file.
  bool begins_in_library() const {
    for (const std::uintptr_t call : calls()) {
      const CodeOwner owner = owner_of_code(call);
      if (owner != CodeOwner::verbs && owner != CodeOwner::rdma_cm) return owner != CodeOwner::program;
    }
    return false;
  }

 private:
  std::array<std::uintptr_t, 24> addresses_{};
  std::uint32_t size_ = 0;
};

}  // namespace verbena::os
