#include "shm/socket_listing.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <set>

#include "os/fd.hpp"

namespace verbena::shm {

std::vector<SocketRecord> list_sockets(os::Pid pid) {
  std::vector<SocketRecord> sockets;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder{opendir(("/proc/" + std::to_string(pid) + "/fd").c_str()), closedir};
  if (!folder) return sockets;
  std::set<ino_t> seen;  // The device has its own descriptor of each file.
  while (const dirent* entry = readdir(folder.get())) {
    std::array<char, 64> target{};
    if (readlinkat(dirfd(folder.get()), entry->d_name, target.data(), target.size() - 1) < 0) continue;
    if (!std::string_view{target.data()}.starts_with(std::string{"/memfd:"} + kSocketFileName)) continue;
    const os::Fd file{openat(dirfd(folder.get()), entry->d_name, O_RDONLY | O_CLOEXEC)};
    struct stat status {};
    if (fstat(file.get(), &status) != 0 || !seen.insert(status.st_ino).second) continue;
    SocketRecord record{};
    for (off_t at = kSocketRecordOffset; pread(file.get(), &record, sizeof record, at) == sizeof record;
         at += socket_slot_size()) {
      if (record.qp_number != 0) sockets.push_back(record);
    }
  }
  return sockets;
}

}  // namespace verbena::shm
