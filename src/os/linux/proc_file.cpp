#include "os/linux/proc_file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "os/fd.hpp"
#include "os/linux/descriptors.hpp"
#include "os/linux/newer_headers.hpp"

namespace verbena::os {

std::optional<bool> scan_lines(const char* path, LineTest test) {
  const Fd file = open_fd(path, O_RDONLY);
  if (!file) return std::nullopt;
  constexpr std::size_t kLongestLine = PATH_MAX + 128;
  std::array<char, kLongestLine + 1> text;
  for (std::size_t size = 0;;) {
    const long count = syscall(SYS_read, file.get(), &text[size], kLongestLine - size);
    std::string_view rest{text.data(), size + std::max(count, 0L)};
    while (!rest.empty()) {
      const std::size_t newline = rest.find('\n');
      if (newline == rest.npos && count > 0 && rest.size() < kLongestLine) break;
      const std::string_view line = rest.substr(0, newline == rest.npos ? newline : newline + 1);
      rest.remove_prefix(line.size());
      char& after = text[rest.data() - text.data()];
      const char next = std::exchange(after, '\0');
      if (test(line)) return true;
      after = next;
    }
    if (count <= 0) return false;
    std::memmove(text.data(), rest.data(), size = rest.size());
  }
}

std::optional<std::uint64_t> number_after(std::string_view label, std::string_view line) {
  if (!line.starts_with(label)) return std::nullopt;
  char* end = nullptr;
  const std::uint64_t number = std::strtoull(line.data() + label.size(), &end, 10);
  return end != line.data() + label.size() ? std::optional{number} : std::nullopt;
}

std::optional<std::uint64_t> number_in_file(const char* path, std::string_view label) {
  std::optional<std::uint64_t> number;
  find_line(path, [&](std::string_view line) { return (number = number_after(label, line)).has_value(); });
  return number;
}

std::optional<bool> scan_descriptors(FunctionRef<bool(int)> test) {
  const Fd folder = open_fd("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY);
  if (!folder) return std::nullopt;
  alignas(dirent64) std::array<char, 2048> entries;
  for (long size = 0; (size = syscall(SYS_getdents64, folder.get(), entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      at += entry->d_reclen;
      const int fd = std::atoi(entry->d_name);
      if (entry->d_name[0] != '.' && fd != folder.get() && test(fd)) return true;
    }
  }
  return false;
}

void close_from(int first) {
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
  scan_descriptors([first](int fd) {
    if (fd >= first) close(fd);
    return false;
  });
}

std::uint64_t namespace_inode(const char* path) {
  struct stat status {};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

std::uint64_t seccomp_filter_count() {
  return number_in_file("/proc/thread-self/status", "Seccomp_filters:").value_or(0);
}

}  // namespace verbena::os
