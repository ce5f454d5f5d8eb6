// Queries about the calling process's address space. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "os/address_range.hpp"
#include "os/fd.hpp"
#include "os/shared_file.hpp"

namespace verbena::os {

// The bits of MappedArea::protection.
inline constexpr int kMayRead = 1, kMayWrite = 2, kMayExecute = 4;

// One mapping: on Linux, a line of /proc/self/maps.
struct MappedArea {
  AddressRange range;
  int protection = 0;
  bool shared = false;
  FileId file;
  std::uint64_t offset = 0;
  std::string name;

  bool operator==(const MappedArea&) const = default;
};

class MemoryMap {
 public:
  MemoryMap();

  // The areas that overlap `range`, whole and in order. Empty where /proc is not mounted.
  std::optional<std::vector<MappedArea>> areas(AddressRange range) const;
  // Like areas, but parses the text of /proc/self/maps, which is all that Linux offers before 6.11.
  static std::optional<std::vector<MappedArea>> areas_from_text(AddressRange range);

  // The area around `address`, if it allows the access and none of it can raise SIGBUS: it is anonymous, or part of
  // `sealed`. One quick call, but it finds nothing before Linux 6.11.
  std::optional<AddressRange> safe_area(std::uint64_t address, bool for_writing, FileId sealed) const;

  void close() { maps_.reset(); }

 private:
  std::optional<std::vector<MappedArea>> areas_from_queries(AddressRange range) const;

  Fd maps_;
  mutable std::atomic<bool> answers_queries_{true};
};

// Whether the kernel writes the file's pages back to a disk or a server. False for memory, devices and the unknown.
bool is_written_back(FileId file);

// Whether every page of the range is mapped. Touches none.
bool is_mapped(std::uint64_t address, std::uint64_t length);

// Faults the pages in as an access would, but returns false where that would raise a signal. Before Linux 5.14 it can
// only tell whether they are mapped.
bool fault_in(std::uint64_t address, std::uint64_t length, bool for_writing);

}  // namespace verbena::os
