// Connections are Unix sockets of type SOCK_SEQPACKET, and names are in the abstract namespace.
#include "os/control_channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "os/cancellation.hpp"
#include "os/linux/proc_file.hpp"
#include "os/linux/unix_socket.hpp"

namespace verbena::os {
namespace {

struct alignas(cmsghdr) RoomForAFile {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

int attached_file(msghdr& header) {
  const cmsghdr* control = CMSG_FIRSTHDR(&header);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS || control->cmsg_len < CMSG_LEN(sizeof(int))) return -1;
  int file = -1;
  std::memcpy(&file, CMSG_DATA(control), sizeof file);
  return file;
}

int flags_for(ControlChannel::Wait wait) { return wait == ControlChannel::Wait::yes ? 0 : MSG_DONTWAIT; }

}  // namespace

Result<std::pair<Fd, Fd>> ControlChannel::create_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return Error::from_errno("socketpair");
  return std::pair{Fd{ends[0]}, Fd{ends[1]}};
}

Status ControlChannel::send(std::initializer_list<std::span<const std::byte>> pieces, Wait wait, int file) const {
  if (!end_) return closed();
  const NoCancellation no_cancellation;
  auto list = gather(pieces);
  msghdr header{.msg_iov = list.data(), .msg_iovlen = pieces.size()};
  RoomForAFile room;
  if (file >= 0) {
    header.msg_control = &room;
    header.msg_controllen = sizeof room;
    cmsghdr* control = CMSG_FIRSTHDR(&header);
    *control = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(control), &file, sizeof file);
  }
  while (sendmsg(fd(), &header, MSG_NOSIGNAL | flags_for(wait)) < 0) {
    if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN) return closed();
    if (errno == ETOOMANYREFS) return Error{EMFILE, "the user has more descriptors in transit than ulimit -n allows"};
    if (errno != EINTR) return Error::from_errno("sendmsg");
  }
  return {};
}

Result<ControlChannel::Received> ControlChannel::receive(std::span<std::byte> into, Wait wait) const {
  if (!end_) return closed();
  const NoCancellation no_cancellation;
  iovec data{into.data(), into.size()};
  RoomForAFile room;
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = &room, .msg_controllen = CMSG_LEN(sizeof(int))};
  pollfd readable{.fd = fd(), .events = POLLIN};
  // Under the socket switch an Opening holds up the program's close(), so the wait for the agent has to come before it.
  if (wait == Wait::yes && works_for_switch()) TEMP_FAILURE_RETRY(poll(&readable, 1, -1));
  const Opening opening;
  ssize_t size = 0;
  for (bool was_reset = false; (size = recvmsg(fd(), &header, MSG_CMSG_CLOEXEC | flags_for(wait))) < 0;) {
    if (errno != EINTR && errno != ECONNRESET) return Error::from_errno("recvmsg");
    // Linux reports a reset once, ahead of what is still unread. gVisor reports it in place of the end of file.
    if (errno == ECONNRESET && std::exchange(was_reset, true)) return closed();
  }
  Fd file{opening.keep(attached_file(header))};
  const bool file_was_lost = (header.msg_flags & MSG_CTRUNC) != 0 || (attached_file(header) >= 0 && !file);
  if (size == 0) return closed();
  return Received{static_cast<std::size_t>(size), std::move(file), file_was_lost};
}

bool ControlChannel::has_hung_up() const {
  const NoCancellation no_cancellation;
  pollfd hang_up{.fd = fd()};
  return poll(&hang_up, 1, 0) == 1;
}

void ControlChannel::enlarge_buffer() const {
  constexpr int kBytes = 2 << 20;
  setsockopt(fd(), SOL_SOCKET, SO_SNDBUF, &kBytes, sizeof kBytes);
}

Result<Fd> listen_at(const std::string& name) { return listen_at_address(UnixAddress::abstract(name)); }

Result<Fd> connect_to(const std::string& name, bool* is_free) {
  VERBENA_TRY_LET(socket, open_unix_socket(SOCK_SEQPACKET));
  const bool is_connected = UnixAddress::abstract(name).pass_to(connect, socket);
  if (is_connected && is_own_user(socket.get())) {
    if (fcntl(socket.get(), F_SETFL, 0) != 0) return Error::from_errno("fcntl");
    return std::move(socket);
  }
  if (is_free != nullptr)
    *is_free = !is_connected && (UnixAddress::abstract(name).pass_to(bind, socket) || errno != EADDRINUSE);
  return Error{ESRCH, "no process of this user listens at {}", std::string_view{name}};
}

bool is_own_user(int connection) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

void ControlListener::reserve_descriptors() {
  for (Fd* reserve : {&reserve_for_refusing_, &reserve_for_accepting_}) {
    if (!*reserve) reserve->reset(dup(STDIN_FILENO));
  }
}

Fd ControlListener::accept() {
  reserve_descriptors();
  const auto take = [this] { return Fd{::accept(fd(), nullptr, nullptr)}; };
  Fd socket = take();
  if (!socket && errno == EMFILE && reserve_for_accepting_) {
    // A request that needs another descriptor will be refused, but then the client learns why.
    reserve_for_accepting_.reset();
    socket = take();
  }
  if (!socket && errno == EMFILE) {
    // Accept and close it, or the listening socket would stay readable for ever.
    reserve_for_refusing_.reset();
    take().reset();
    reserve_descriptors();
  }
  return socket;
}

Result<Fd> claim_name(const std::string& name) {
  VERBENA_TRY_LET(socket, open_unix_socket(SOCK_DGRAM));
  shutdown(socket.get(), SHUT_RD);
  if (!UnixAddress::abstract(name).pass_to(bind, socket)) return Error::from_errno("bind");
  return std::move(socket);
}

Result<std::vector<std::string>> names_after(const std::string& prefix) {
  const std::string start = " @" + prefix;
  std::vector<std::string> names;
  const auto collect = [&](std::string_view line) {
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (const std::size_t at = line.find(start); at != line.npos) names.emplace_back(line.substr(at + start.size()));
    return false;
  };
  if (scan_lines("/proc/thread-self/net/unix", collect).has_value()) return names;
  return Error{ENOENT, "/proc/net/unix cannot be read, so fabrics cannot be found"};
}

Result<Fd> open_name_probe() { return open_unix_socket(SOCK_DGRAM); }
bool is_claimed(const Fd& probe, const std::string& name) {
  return UnixAddress::abstract(name).pass_to(connect, probe);
}

}  // namespace verbena::os
