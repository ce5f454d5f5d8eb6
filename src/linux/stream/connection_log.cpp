#include "linux/stream/connection_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "os/linux/descriptors.hpp"
#include "report/c_boundary.hpp"
#include "report/json_line.hpp"
#include "report/report_output.hpp"

namespace verbena::stream::connection_log {
namespace {

std::array<char, PATH_MAX> file_path{};
// While it is -1, each line opens the file. It is no os::Fd, since lines are written until the very end of exit.
int file = -1;

Status write_line(const Record& record) {
  const auto& [event, endpoints, moves, traffic, why] = record;
  JsonLine line;
  line.add("event", event).add("pid", getpid()).add("local", endpoints.local.text()).add("peer", endpoints.peer.text());
  line.add("moves", moves).add("rdma_sent", traffic.rdma_sent).add("rdma_received", traffic.rdma_received);
  line.add("tcp_sent", traffic.tcp_sent.load()).add("tcp_received", traffic.tcp_received.load());
  line.add("why", sentence_for(why));
  if (file < 0) return append_to_file(file_path.data(), line.text()) ? Status{} : Error::from_errno("open");
  errno = write_without_signal(file, line.text());
  // A sandbox may forbid writing to files, and that is nothing to complain of on the program's standard error.
  return errno == 0 || errno == EFBIG ? Status{} : Error::from_errno("write");
}

}  // namespace

Status open(const char* path) {
  if (std::string_view{path}.size() >= file_path.size()) {
    return Error{ENAMETOOLONG, "the path is longer than {} bytes", PATH_MAX - 1};
  }
  file = os::open_fd(path, O_WRONLY | O_APPEND | O_CREAT, 0666).release();
  if (file < 0 && errno != EMFILE) return Error::from_errno("open");
  std::snprintf(file_path.data(), file_path.size(), "%s", path);
  return {};
}

bool is_open() { return file_path[0] != '\0'; }

bool vacate(int fd) {
  if (fd != file) return false;
  const os::Fd old{std::exchange(file, os::fd_from(fcntl, file, F_DUPFD_CLOEXEC, 0).release())};
  return true;
}

void give_up_descriptor() { const os::Fd old{std::exchange(file, -1)}; }

void write(const Record& record) {
  const Status written = without_exceptions([&] { return write_line(record); });
  if (!written) report("log-failed", Error{0, "a line is missing from the log of sockets"}, written.error());
}

}  // namespace verbena::stream::connection_log
