#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>
#include <vector>

#include "linux/stream/ring_file.hpp"
#include "os/fd.hpp"

// Reads from outside which connections a process has on RDMA. It needs nothing else of this folder to be linked.
namespace verbena::stream {

struct ListedSocket {
  std::string local, peer;
  std::uint32_t qp_number;
  std::uint64_t rdma_sent, rdma_received;
};

inline void list_ring_file(const os::Fd& file, std::vector<ListedSocket>& sockets) {
  Label label{};
  for (off_t at = kLabelOffset; pread(file.get(), &label, sizeof label, at) == sizeof label; at += slot_size()) {
    if (label.qp_number == 0) continue;
    sockets.push_back({label.endpoints.local.text(), label.endpoints.peer.text(), label.qp_number, label.rdma_sent,
                       label.rdma_received});
  }
}

// Empty also if the process has gone, or may not be looked at.
inline std::vector<ListedSocket> list_sockets(pid_t process) {
  namespace fs = std::filesystem;
  std::vector<ListedSocket> sockets;
  std::set<ino_t> files;  // The device has a descriptor of each too.
  std::error_code error, ignored;
  for (fs::directory_iterator each{"/proc/" + std::to_string(process) + "/fd", error}, end; !error && each != end;
       each.increment(error)) {
    if (!fs::read_symlink(*each, ignored).string().starts_with(std::string{"/memfd:"} + kRingFileName)) continue;
    const os::Fd file{open(each->path().c_str(), O_RDONLY | O_CLOEXEC)};
    struct stat status {};
    if (fstat(file.get(), &status) == 0 && files.insert(status.st_ino).second) list_ring_file(file, sockets);
  }
  return sockets;
}

}  // namespace verbena::stream
