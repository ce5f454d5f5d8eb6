#pragma once

#include <unistd.h>

#include <cstddef>
#include <memory>

#include "device/tables.hpp"

namespace verbena::cli {

// Copies records out of a process file. Mapping it would give memory to every page that is looked at.
class ProcessReader {
 public:
  explicit ProcessReader(int file) : file_(file) {}

  // What a running process is writing may be a mixture of old and new.
  template <class T>
  std::unique_ptr<T> read(std::uint64_t offset) const {
    auto copy = std::make_unique<T>();
    std::ignore = pread(file_, static_cast<void*>(copy.get()), sizeof(T), static_cast<off_t>(offset));
    return copy;
  }

  // Calls visit(index, record) for those of a table that have ever been touched.
  template <class T>
  void for_each(std::uint64_t table, std::uint32_t count, auto visit) const {
    for (std::uint64_t index = 0; index < count; ++index) {
      const off_t data = lseek(file_, static_cast<off_t>(table + index * sizeof(T)), SEEK_DATA);
      if (data < 0) return;
      index = (data - table) / sizeof(T);
      if (index >= count) return;
      visit(static_cast<std::uint32_t>(index), *read<T>(table + index * sizeof(T)));
    }
  }

 private:
  int file_;
};

}  // namespace verbena::cli
