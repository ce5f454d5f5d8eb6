#pragma once

#include <cstdint>

namespace verbena::memory {

// Keeps some of the program's memory in a file that peers can get at.
class BackingFile {
 public:
  virtual ~BackingFile() = default;
  virtual std::uint64_t file_number() const = 0;  // As in ExtentRecord.
};

}  // namespace verbena::memory
