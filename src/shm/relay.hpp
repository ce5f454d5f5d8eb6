// The relay, the last resort for reaching a peer's memory: the peer itself performs each access, in its polls or on its
// service thread. There is one relay for each requesting process.
#pragma once

#include "shm/access.hpp"
#include "shm/local_tables.hpp"

namespace verbena::shm {

// The queue through which memory is reached. The owner performs nothing once that has failed or been reset.
struct QueueRef {
  QueueId queue;
  std::uint32_t epoch;

  bool operator==(const QueueRef&) const = default;
};

struct RelayChunk {
  enum class Answer : std::uint8_t { done, revoked, unmapped, lost };

  // `asked` and `answered` each hold the chunk's number plus one, and are written last by their side.
  alignas(kCacheLine) std::atomic<std::uint32_t> asked;
  std::atomic<std::uint32_t> answered;
  Access access;
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
  QueueRef via;
  bool continues;  // It belongs to the same message as the chunk before, and fails if that one did.
  Answer answer;
  os::Unmapping cause;  // With Answer::lost.
};
static_assert(sizeof(RelayChunk) == kCacheLine);

struct Relay {
  static constexpr std::uint32_t kChunks = 16;
  static constexpr std::uint32_t kChunkBytes = 64 << 10;

  RelayChunk& chunk(std::uint32_t number) { return chunks[number % kChunks]; }
  std::byte* data_of(std::uint32_t number) { return data[number % kChunks].data(); }

  std::atomic<std::uint32_t> served;
  bool has_failed;  // Whether the last chunk that was served failed.
  std::array<RelayChunk, kChunks> chunks;
  std::array<std::array<std::byte, kChunkBytes>, kChunks> data;
};
static_assert(sizeof(Relay) <= kRelaySpacing);

constexpr std::uint64_t relay_offset(std::uint32_t slot) { return kRelaysOffset + slot * kRelaySpacing; }

}  // namespace verbena::shm
