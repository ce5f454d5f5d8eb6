#include "memory/linux/pinned_pages.hpp"

#include <filesystem>

#include "os/linux/proc_file.hpp"

namespace verbena::memory {
namespace {

bool has_positive_number(const char* path, std::string_view label) {
  return os::number_in_file(path, label).value_or(0) != 0;
}

bool has_io_uring() {
  const auto is_ring = [](int fd) {
    std::error_code error;
    return std::filesystem::read_symlink("/proc/thread-self/fd/" + std::to_string(fd), error) ==
           "anon_inode:[io_uring]";
  };
  return os::scan_descriptors(is_ring).value_or(false);
}

// Most hosts have no AIO context at all, which spares the search through every mapping.
bool has_aio_context() {
  return has_positive_number("/proc/sys/fs/aio-nr", "") &&
         os::find_line("/proc/thread-self/maps",
                       [](std::string_view line) { return line.find(" /[aio]") != line.npos; });
}

}  // namespace

bool may_have_pinned_pages() {
  return has_positive_number("/proc/thread-self/status", "VmPin:") || has_io_uring() || has_aio_context();
}

}  // namespace verbena::memory
