#include "stream/journal.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "base/c_boundary.hpp"
#include "stream/connection.hpp"
#include "stream/own_descriptor.hpp"

namespace verbena::stream::journal {
namespace {

std::array<char, PATH_MAX> file_path{};
int file = -1;
std::uint64_t file_inode = 0;

Status open_file() {
  VERBENA_TRY_LET(opened,
                  own_descriptor(::open(file_path.data(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666), "open"));
  file = opened.release();
  file_inode = tcp::inode(file);
  return {};
}

Status write_line(Event event, const Connection& connection) {
  // Daemons close every descriptor, and the number may since have become one of theirs.
  if (tcp::inode(file) != file_inode) VERBENA_TRY(open_file());
  static constexpr std::array kNames{"moved", "returned", "closed"};
  const Traffic& traffic = connection.traffic;
  std::array<char, 512> line;
  const int size = std::snprintf(
      line.data(), line.size(),
      R"({"event":"%s","pid":%d,"local":"%s","peer":"%s","moves":%u,"rdma_sent":%lu,"rdma_received":%lu,)"
      R"("tcp_sent":%lu,"tcp_received":%lu,"why":"%s"})"
      "\n",
      kNames[static_cast<std::size_t>(event)], getpid(), connection.state.endpoints->local.text().c_str(),
      connection.state.endpoints->peer.text().c_str(), connection.state.moves, traffic.rdma_sent, traffic.rdma_received,
      traffic.tcp_sent.load(), traffic.tcp_received.load(), sentence_for(connection.state.reason));
  if (syscall(SYS_write, file, line.data(), size) < 0) return Error::from_errno("write");
  return {};
}

}  // namespace

Status open(const char* path) {
  if (std::snprintf(file_path.data(), file_path.size(), "%s", path) >= PATH_MAX) {
    return Error{ENAMETOOLONG, "the path is longer than {} bytes", PATH_MAX - 1};
  }
  return open_file();
}

bool is_open() { return file >= 0; }

void note(Event event, Connection& connection) {
  if (!is_open() || !connection.state.is_worth_a_line) return;
  if (!connection.state.endpoints) connection.state.endpoints = tcp::endpoints(connection.fd);
  if (!connection.state.endpoints) return;  // It was never connected.
  const Status written = without_exceptions([&] { return write_line(event, connection); });
  if (!written) report(Error{0, "a line is missing from the log of sockets"}, written.error());
}

}  // namespace verbena::stream::journal
