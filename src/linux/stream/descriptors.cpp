#include "linux/stream/descriptors.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <unistd.h>

#include <cstring>

#include "base/immovable.hpp"
#include "base/saved_errno.hpp"
#include "linux/stream/connection_log.hpp"
#include "linux/stream/embedder.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/wait.hpp"
#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"
#include "os/shared_file.hpp"

namespace verbena::stream {
namespace {

// All listeners share one entry, which only says that what they accept is TCP.
Entry& listeners() {
  static auto* const entry = new Entry{Entry::Kind::listener};
  return *entry;
}

// Closing a descriptor drops the process's record locks on the socket. This takes them again, through one that stays.
class Relock : Immovable {
 public:
  explicit Relock(int staying) : staying_(staying) {
    if (const Connection* connection = Connection::at(staying);
        connection != nullptr && connection->sharing.is_shared()) {
      sharing_ = &connection->sharing;
      if (!sharing_->is_passive) Sharing::set_relocking(staying_, is_announced_ = true);
    }
  }
  ~Relock() {
    if (sharing_ != nullptr) sharing_->take_locks(staying_);
    if (is_announced_) Sharing::set_relocking(staying_, false);
  }

  // Whether there are locks to keep, so that the descriptor has to be closed within this object's life.
  explicit operator bool() const { return sharing_ != nullptr; }

 private:
  const Sharing* sharing_ = nullptr;
  int staying_;
  bool is_announced_ = false;
};

// Another descriptor of the same connection, or -1.
int other_descriptor(int fd) {
  const Connection* connection = Connection::at(fd);
  if (connection == nullptr || connection->descriptors.size() < 2) return -1;
  return connection->descriptors[connection->descriptors[0] == fd ? 1 : 0];
}

std::vector<int>& held_fds() {
  static auto* const fds = new std::vector<int>;
  return *fds;
}

// The last descriptor's close() may linger, and so comes after the lock.
os::Fd remove_held_fd(int fd) {
  std::erase(held_fds(), fd);
  const Relock relock{other_descriptor(fd)};
  Table::remove(fd);
  os::Fd removed{fd};
  if (relock) removed.reset();
  return removed;
}

// Before the program closes `fd`. See close_held_fd().
void hold_for_waiters(int fd) {
  Connection* connection = Connection::at(fd);
  if (connection == nullptr || Engine::current() == nullptr) return;
  for (Waiter* waiter = Engine::current()->first_waiter(); waiter != nullptr; waiter = waiter->next) {
    if (waiter->descriptor != fd) continue;
    const Relock relock{fd};
    os::Fd copy = os::fd_from(fcntl, fd, F_DUPFD_CLOEXEC, 0);
    const bool is_added = Table::try_to_add(copy.get(), [&] {
      held_fds().reserve(held_fds().size() + 1);
      Table::add(copy.get(), *connection);
    });
    if (!is_added) {
      waiter->wake();
      continue;
    }
    held_fds().push_back(copy.get());
    waiter->held_fd = waiter->descriptor = copy.release();
  }
}

void add_duplicate(Entry& entry, int fd) {
  const bool is_added = Table::try_to_add(fd, [&] { Table::add(fd, entry); });
  Connection* connection = Connection::from(&entry);
  if (connection == nullptr) return;
  if (!is_added) connection->keep_on_tcp(Reason::no_resources);
  if (fd <= STDERR_FILENO) connection->return_to_kernel(Reason::stdio);
}

// These change what a read or a write does in ways that only the kernel can.
bool needs_kernel(int level, int name) {
  if (level == IPPROTO_TCP) return name == TCP_ULP || name == TCP_REPAIR || name == TCP_INQ;
  return level == SOL_SOCKET && (name == SO_RCVLOWAT || name == SO_PEEK_OFF || name == SO_ZEROCOPY ||
                                 name == SO_TIMESTAMP || name == SO_TIMESTAMPNS || name == SO_TIMESTAMPING);
}

// Makes the call, and then lets `amend` update the connection or the result. The lock keeps a move from coming between.
template <class Amend>
int call_and_amend(int fd, Call call, Amend amend) {
  if (Connection::find(fd) == nullptr) return call();
  GlobalLock lock;
  Connection* connection = Connection::use(fd);
  const int result = lock.keep_errno(call());
  if (connection != nullptr && result >= 0) amend(*connection);
  return result;
}

}  // namespace

bool follow_new_socket(int fd) {
  if (is_internal_call()) return false;
  const GlobalLock lock;
  return Table::try_to_add(fd, [&] { Connection::open(fd); });
}

void follow_listen(int fd) {
  with_connection(fd, [](Connection& connection) {
    while (!connection.descriptors.empty()) {
      const int each = connection.descriptors.back();
      if (!Table::try_to_add(each, [&] { Table::add(each, listeners()); })) Table::remove(each);
    }
  });
}

bool follow_accepted(int fd) {
  const GlobalLock lock;
  return Table::try_to_add(fd, [&] { Connection::open(fd).note_connected(); });
}

int connect(int fd, const sockaddr* peer, socklen_t length, Call call) {
  if (Connection::find(fd) == nullptr) return call();
  if (peer != nullptr && length >= sizeof peer->sa_family && peer->sa_family == AF_UNSPEC)
    keep_on_tcp(fd, Reason::call);
  const int result = call();
  if ((result == 0 || errno == EINPROGRESS) &&
      (connection_log::is_open() || embedder::policy().traffic_before_move == 0)) {
    with_connection(fd, [](Connection& connection) { connection.note_connected(); });
  }
  return result;
}

void follow_inherited(int fd, bool is_at_load) {
  if (const SavedErrno saved_errno; is_internal_call() || !tcp::is_tcp(fd)) return;
  const GlobalLock lock;
  Table::try_to_add(fd, [&] {
    if (tcp::option(fd, SOL_SOCKET, SO_ACCEPTCONN) == 1) return Table::add(fd, listeners());
    const std::uint64_t inode = os::FileId::of(fd).value_or(os::FileId{}).inode;
    Connection* known = nullptr;
    Connection::for_each([&](Connection& each) { known = each.sharing.inode() == inode ? &each : known; });
    if (known == nullptr) return Connection::open(fd).sharing.inherit(!is_at_load);
    add_duplicate(*known, fd);
    if (!is_at_load) known->sharing.end_transfer();  // Duplicates that come through exec are one transfer.
  });
}

int duplicate(int fd, int target, Call call) {
  if (fd == target || (Table::find(fd) == nullptr && Table::find(target) == nullptr)) return call();
  GlobalLock lock;
  int result = 0;
  {
    const bool replaces = target >= 0 && fcntl(fd, F_GETFD) >= 0;
    if (replaces) hold_for_waiters(target);
    const Relock relock{other_descriptor(target)};
    if (replaces) Table::remove(target);
    result = lock.keep_errno(call());
  }
  if (Entry* entry = Table::at(fd); entry != nullptr && result >= 0) add_duplicate(*entry, result);
  return result;
}

int close(int fd, Call call) {
  if (Table::find(fd) != nullptr) {
    GlobalLock lock;
    hold_for_waiters(fd);
    const Relock relock{other_descriptor(fd)};
    Table::remove(fd);
    if (relock) {
      const os::NoCancellation no_cancellation;
      return lock.keep_errno(call());
    }
  }
  return call();  // Without the lock, since it may linger.
}

void forget(int fd) {
  if (Table::find(fd) == nullptr) return;
  const GlobalLock lock;
  hold_for_waiters(fd);
  Connection* connection = Connection::at(fd);
  // The caller's close will drop the record locks, and nothing can take them again.
  if (connection != nullptr && connection->sharing.is_shared() && other_descriptor(fd) >= 0)
    connection->keep_on_tcp(Reason::call);
  Table::remove(fd);
}

void close_held_fd() {
  Waiter* waiter = this_thread().waiter;
  if (waiter == nullptr || waiter->held_fd < 0) [[likely]]
    return;
  os::Fd removed;
  const GlobalLock lock;
  if (const int fd = waiter->held_fd.exchange(-1); fd >= 0) removed = remove_held_fd(fd);
}

void close_held_fds_in_child() {
  while (!held_fds().empty()) remove_held_fd(held_fds().back());
}

int shut_down(int fd, int how, Call call) {
  if (Connection::find(fd) == nullptr) return call();
  GlobalLock lock;
  Connection* connection = Connection::use(fd);
  if (connection != nullptr) connection->before_shutdown(how);
  const int result = lock.keep_errno(call());
  if (connection != nullptr && connection->stream)
    connection->dispatch_events(connection->stream->on_tcp_events(POLLOUT));
  return result;
}

int set_option(int fd, int level, int name, Call call) {
  if (needs_kernel(level, name)) keep_on_tcp(fd, Reason::option);
  if (level != SOL_SOCKET) return call();
  return call_and_amend(fd, call, [name](Connection& connection) {
    if (!connection.stream) return;
    connection.stream->read_options();
    if (name == SO_LINGER) connection.stream->out.note_new_linger();
  });
}

int get_option(int fd, int level, int name, void* value, const socklen_t* length, Call call) {
  Connection* connection = level == SOL_SOCKET && name == SO_ERROR ? Connection::find(fd) : nullptr;
  const int result = call();
  if (connection == nullptr || result != 0) return result;
  if (const int error = connection->take_error(fd)) std::memcpy(value, &error, *length);
  return 0;
}

int set_status(int fd, bool wants_signals, Call call) {
  if (wants_signals) keep_on_tcp(fd, Reason::option);
  return call_and_amend(fd, call, [](Connection& connection) {
    if (connection.stream) connection.stream->read_options();
  });
}

int control(int fd, int command, void* argument, Call call) {
  if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) return duplicate(fd, -1, call);
  if (command == F_SETFL) return set_status(fd, (reinterpret_cast<std::uintptr_t>(argument) & O_ASYNC) != 0, call);
  return call();
}

int count_unread(int fd, int* count, Call call) {
  return call_and_amend(fd, call, [&](Connection& connection) {
    if (connection.saved_bytes) *count += static_cast<int>(connection.saved_bytes->left(fd));
    if (!connection.stream) return;
    Engine::current()->poll();
    *count = static_cast<int>(connection.stream ? connection.stream->available() : tcp::unread(fd));
  });
}

void keep_on_tcp(int fd, Reason why) {
  with_connection(fd, [&](Connection& connection) { connection.keep_on_tcp(why); });
}

}  // namespace verbena::stream
