// The checker's record of a work request, from its post until the program can know that it has completed.
#pragma once

#include "check/regions.hpp"

namespace verbena::check {

struct Queue;

struct Request {
  enum class Kind : std::uint8_t { send, read, receive };  // By what the device does with its buffers.
  enum class Stage : std::uint8_t { held, started, finished };
  enum class Guard : std::uint8_t { none, poison, snapshot, digest };

  Kind kind;
  const char* name;
  std::uint64_t wr_id;
  Queue* queue;
  os::CallStack stack;
  std::vector<Segment> segments;
  bool is_signalled = true;
  std::uint32_t address_handle = 0;  // For a UD send: the serial number of its address handle.

  Stage stage = Stage::held;
  os::Instant due;  // It is held back until then.
  std::uint64_t peer_events_at_start = 0;
  bool has_finding = false;

  Guard guard = Guard::none;
  std::uint64_t digest = 0;
  std::unique_ptr<std::byte[]> saved;  // What the buffers held at the post, under poison or a snapshot.
  // A message lands here, and reaches the buffers only when its completion is polled.
  std::unique_ptr<std::byte[]> bounce_buffer;

  std::uint64_t length() const {
    std::uint64_t sum = 0;
    for (const Segment& segment : segments) sum += segment.range.size();
    return sum;
  }
};

}  // namespace verbena::check
