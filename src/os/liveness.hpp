// A word in shared memory that the system marks when a thread ends, so that other processes see a death at once.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace verbena::os {

// It must outlive the thread that uses it.
class Liveness {
 public:
  // Makes `word` non-zero, and has shm::Presence::kDied set in it when the calling thread ends, by exit, exec or a
  // kill. Where the system cannot do that, the word stays zero.
  void hold(std::atomic<std::uint32_t>& word);

 private:
  alignas(void*) std::array<std::byte, 4 * sizeof(void*)> state_{};
};

}  // namespace verbena::os
