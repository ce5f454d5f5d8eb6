#include "os/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/checkers.hpp"

namespace verbena::os {

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Result<Mapping> Mapping::shared(int fd, std::uint64_t offset, std::size_t size, bool writable) {
  const int protection = PROT_READ | (writable ? PROT_WRITE : 0);
  void* data = mmap(nullptr, size, protection, MAP_SHARED, fd, static_cast<off_t>(offset));
  if (data == MAP_FAILED) return Error::from_errno("mmap");
  // valgrind would believe that a child still has it, and fault on each of its words when it looks for leaks.
  if (!is_under_valgrind()) madvise(data, size, MADV_DONTFORK);
  madvise(data, size, MADV_DONTDUMP);
  return Mapping{data, size};
}

Result<Mapping> Mapping::anonymous(std::size_t size, std::uint64_t hint) {
  void* data = mmap(reinterpret_cast<void*>(hint), size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return Error::from_errno("mmap");
  return Mapping{data, size};
}

}  // namespace verbena::os
