// Tells which of this process's pages have been touched: those that are resident or swapped. It does not use the heap.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "os/address_range.hpp"
#include "os/fd.hpp"
#include "os/linux/descriptors.hpp"
#include "os/mapping.hpp"

namespace verbena::os {

class PageMap {
 public:
  // Calls `visit` with each run of touched pages. False if `visit` returns false, or if /proc cannot be read.
  bool for_each_touched_run(AddressRange pages, auto visit) const {
    constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62;
    const std::uint64_t page = page_size();
    std::array<std::uint64_t, 512> entries{};
    AddressRange run{pages.begin, pages.begin};
    for (std::uint64_t address = pages.begin; address < pages.end;) {
      const auto count = std::min<long>(entries.size(), (pages.end - address) / page);
      if (syscall(SYS_pread64, file_.get(), entries.data(), count * 8, address / page * 8) != count * 8) return false;
      for (long i = 0; i < count; ++i, address += page) {
        if ((entries[i] & kPresentOrSwapped) == 0) continue;
        if (run.end != address) {
          if (!run.is_empty() && !visit(run)) return false;
          run.begin = address;
        }
        run.end = address + page;
      }
    }
    return run.is_empty() || visit(run);
  }

 private:
  Fd file_ = open_fd("/proc/thread-self/pagemap", O_RDONLY);
};

}  // namespace verbena::os
