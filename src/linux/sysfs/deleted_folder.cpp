#include "linux/sysfs/deleted_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "os/linux/descriptors.hpp"

namespace verbena::sysfs {
namespace {

Result<os::Fd> make_deleted_folder_in(const std::string& place, std::ptrdiff_t depth) {
  std::string path = place + "/verbena-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return Error::from_errno("mkdtemp");
  const std::size_t outermost = path.size();
  for (bool is_made = true; is_made && depth > 1; --depth) is_made = mkdir(path.append("/d").c_str(), S_IRWXU) == 0;
  // libc's openat is a cancellation point.
  const auto opened = syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  Result<os::Fd> folder = os::adopt_fd(static_cast<int>(opened), "open");
  for (; path.size() >= outermost; path.erase(path.rfind('/'))) rmdir(path.c_str());
  if (folder) fchmod(folder->get(), 0755);  // The process may become another user.
  return folder;
}

}  // namespace

Result<os::Fd> make_deleted_folder(std::ptrdiff_t depth) {
  Result<os::Fd> folder = make_deleted_folder_in("/dev/shm", depth);
  return folder ? std::move(folder) : make_deleted_folder_in("/tmp", depth);
}

}  // namespace verbena::sysfs
