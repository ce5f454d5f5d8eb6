#include "local/pinned_pages.hpp"

#include <filesystem>

#include "os/proc_file.hpp"

namespace verbena::local {
namespace {

bool has_positive_number(const char* path, std::string_view label) {
  return os::find_line(path, [label](std::string_view line) { return os::number_after(label, line).value_or(0) != 0; });
}

bool has_io_uring() {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/thread-self/fd", error}) {
    if (std::filesystem::read_symlink(entry, error) == "anon_inode:[io_uring]") return true;
  }
  return false;
}

// Most hosts have no such context at all, which spares the search through every mapping.
bool has_aio_context() {
  return has_positive_number("/proc/sys/fs/aio-nr", "") &&
         os::find_line("/proc/thread-self/maps",
                       [](std::string_view line) { return line.find(" /[aio]") != line.npos; });
}

}  // namespace

bool may_have_pinned_pages() {
  return has_positive_number("/proc/thread-self/status", "VmPin:") || has_io_uring() || has_aio_context();
}

}  // namespace verbena::local
