// Shared memory that the program has mapped itself, exported through the agent so that peers can map it too. Calls must
// not overlap, and that includes destroying a BackingFile.
#pragma once

#include <map>
#include <memory>

#include "fabric/session.hpp"
#include "memory/linux/backing_file.hpp"
#include "os/memory_map.hpp"

namespace verbena::memory {

class ExportedFiles {
 public:
  explicit ExportedFiles(fabric::Session& session) : session_(session) {}

  // Null unless the area is shared memory of which the process still has a descriptor or the path.
  std::shared_ptr<BackingFile> export_file(const os::MappedArea& area);

 private:
  class ExportedFile;

  fabric::Session& session_;
  std::uint64_t last_number_ = 0;
  std::map<os::FileId, std::weak_ptr<ExportedFile>> by_id_;
};

}  // namespace verbena::memory
