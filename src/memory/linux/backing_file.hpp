// A file that holds some of the program's memory, so that peers can map it.
#pragma once

#include <cstdint>

namespace verbena::memory {

class BackingFile {
 public:
  virtual ~BackingFile() = default;
  virtual std::uint64_t file_number() const = 0;  // As in ExtentRecord.
};

}  // namespace verbena::memory
