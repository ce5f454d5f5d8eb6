// System calls are raw here, because sanitizers and registration caches stand in for libc's.
#include "check/mapping_mark.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "os/mapping.hpp"

namespace verbena::check {
namespace {

// Linux does nothing for MS_INVALIDATE, except refuse it for locked memory.
bool is_locked(std::uint64_t page) { return syscall(SYS_msync, page, 1, MS_INVALIDATE) != 0 && errno == EBUSY; }

}  // namespace

MappingMarks::Mark::~Mark() {
  if (is_lost()) return;
  syscall(SYS_munlock, page_, 1);
  owner_.by_page_.erase(page_);
}

bool MappingMarks::Mark::is_lost() {
  if (!is_lost_ && !is_locked(page_)) {
    is_lost_ = true;
    owner_.by_page_.erase(page_);
  }
  return is_lost_;
}

std::shared_ptr<MappingMarks::Mark> MappingMarks::mark(std::uint64_t address) {
  const std::uint64_t page = os::page_floor(address);
  if (const auto known = by_page_.find(page); known != by_page_.end()) {
    if (std::shared_ptr<Mark> shared = known->second.lock(); !shared->is_lost()) return shared;
  }
  if (is_locked(page) || syscall(SYS_mlock2, page, 1, MLOCK_ONFAULT) != 0 || !is_locked(page)) return nullptr;
  auto made = std::make_shared<Mark>(*this, page);
  by_page_[page] = made;
  return made;
}

}  // namespace verbena::check
