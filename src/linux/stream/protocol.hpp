// The protocol between the two ends of a stream: rings, control words and CM private data.
// docs/contributing/socket-protocol.md explains it.
#pragma once

#include <cstdint>

#include "shm/socket_listing.hpp"
#include "wire/big_endian.hpp"

namespace verbena::stream {

inline constexpr std::size_t kRingSize = shm::kSocketRingSize;
inline constexpr std::size_t kCreditStep = kRingSize / 4;

// A notification is an RDMA WRITE with immediate data. It takes one of the peer's receives, which that posts in
// batches.
inline constexpr std::uint32_t kReceiveDepth = 128;
inline constexpr std::uint32_t kReceiveBatch = 32;

// Each end RDMA WRITEs these little-endian control words into the other's memory. They are written in this order and
// read in reverse, so whoever sees a new word sees all before it. A "position" counts the bytes that have been put in
// the ring, and an "offset" the bytes of the TCP stream.
enum class Word : std::uint8_t {
  notifications_taken,
  // From the reader of a direction.
  consumed,    // The position up to which it has read.
  tcp_read,    // The offset up to which it has read, while a segment waits behind bytes on TCP.
  invitation,  // The number of the segment that it is ready for.
  // From the writer.
  placed,       // The position up to which it has written. Immediate data carries the low half too.
  tcp_offset,   // Where the segment belongs in the TCP stream.
  resent_from,  // Once it has ended: the position from which TCP repeats it, at that offset.
  phase,        // See phase_word().
  // From either.
  flags,
};
inline constexpr std::size_t kWords = static_cast<std::size_t>(Word::flags) + 1;

// A segment is a run of bytes that goes through the ring. They are numbered from 1.
enum class Phase : std::uint8_t { open, ending, ended };
constexpr std::uint64_t phase_word(std::uint64_t segment, Phase phase) {
  return 3 * segment + static_cast<std::uint64_t>(phase);
}

inline constexpr std::uint64_t kHasShutDown = 1;  // Its FIN is no sign that it has died.
inline constexpr std::uint64_t kHasLeft = 2;      // It reads no further than `consumed`.
inline constexpr std::uint64_t kWillReset = 4;    // It is closing with bytes unread, so none need be repeated.
inline constexpr std::uint64_t kIsShared = 8;     // Other processes hold its socket, and may go on if it dies.

// One more word: the position up to which the reader has read, written whenever it empties the ring, or at every read
// if it is shared. The writer needs it only when a segment ends, so it has its own cache line and no notification.
inline constexpr std::size_t kReadPositionOffset = 256;

// The memory that a peer writes to: the words, and at this offset the ring.
inline constexpr std::size_t kRingOffset = shm::kSocketHeaderSize;

// The private data of the request and of the reply. The request's addresses and port name the rest of the four-tuple.
struct PrivateData {
  // Magic numbers, with the version. They differ, so that a request which is echoed is not taken for a reply.
  static constexpr std::uint64_t kRequest = 0x7662'736b'5251'0002;
  static constexpr std::uint64_t kReply = 0x7662'736b'5250'0002;

  wire::BigEndian<8> magic;
  wire::BigEndian<8> address;
  wire::BigEndian<4> rkey;
  wire::BigEndian<2> tcp_port;
};
static_assert(sizeof(PrivateData) == 22);

}  // namespace verbena::stream
