#include "os/append_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/linux/descriptors.hpp"

namespace verbena::os {

Fd open_for_appending(const char* path, std::span<const std::byte> header) {
  Fd file = open_fd(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (!file || flock(file.get(), LOCK_EX) != 0) return {};
  if (lseek(file.get(), 0, SEEK_END) == 0 && write(file.get(), header.data(), header.size()) < 0) return {};
  flock(file.get(), LOCK_UN);
  return file;
}

void append(const Fd& file, std::initializer_list<std::span<const std::byte>> pieces) {
  syscall(SYS_writev, file.get(), gather(pieces).data(), pieces.size());
}

}  // namespace verbena::os
