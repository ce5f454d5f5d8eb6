#include "linux/stream/descriptors.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <unistd.h>

#include <cstring>

#include "base/saved_errno.hpp"
#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/holders.hpp"
#include "linux/stream/host.hpp"
#include "linux/stream/journal.hpp"
#include "linux/stream/stand_ins.hpp"
#include "os/cancellation.hpp"
#include "report/c_boundary.hpp"

namespace verbena::stream {
namespace {

// A listener has no state, but what it accepts is known to be TCP.
Entry& listeners() {
  static auto* const entry = new Entry{Entry::Kind::listener};
  return *entry;
}

Connection* connection_with_inode(std::uint64_t inode) {
  Connection* found = nullptr;
  Pool<Connection>::get().for_each_open([&](Connection& each) {
    if (each.state.inode == inode) found = &each;
  });
  return found;
}

// The result of a call that is made with the guard, which would hide its errno.
struct Outcome {
  explicit Outcome(int result = 0) : value(result), error(errno) {}
  int hand_back(Guard& guard) const {
    guard.unlock();
    if (value < 0) errno = error;
    return value;
  }

  int value;
  int error;
};

void add_twin(Entry& entry, int fd) {
  const bool is_added = Table::try_to_add(fd, [&] { Table::add(fd, entry); });
  Connection* connection = Connection::from(&entry);
  if (connection == nullptr) return;
  if (!is_added) pin(*connection, Reason::no_resources);
  if (fd <= STDERR_FILENO) return_to_kernel(*connection, Reason::stdio);
}

// These change what a read or a write does in ways that only the kernel can.
bool needs_kernel(int level, int name) {
  if (level == IPPROTO_TCP) return name == TCP_ULP || name == TCP_REPAIR || name == TCP_INQ;
  return level == SOL_SOCKET && (name == SO_RCVLOWAT || name == SO_PEEK_OFF || name == SO_ZEROCOPY ||
                                 name == SO_TIMESTAMP || name == SO_TIMESTAMPNS || name == SO_TIMESTAMPING);
}

// Makes the call and then amends it for the connection, with no move or return between the two.
template <class Amend>
int call_and_amend(int fd, Call call, Amend amend) {
  if (Connection::find(fd) == nullptr) return call();
  Guard guard;
  Connection* connection = Connection::from(Table::at(fd));
  if (connection != nullptr) begin_to_use(*connection);
  const Outcome outcome{call()};
  if (connection != nullptr && outcome.value >= 0) amend(*connection);
  return outcome.hand_back(guard);
}

}  // namespace

bool follow_new_socket(int fd) {
  if (this_thread().depth != 0) return false;
  const Guard guard;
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
  const Guard guard;
  return Table::try_to_add(fd, [&] { Connection::open(fd).note_connected(); });
}

int connect(int fd, const sockaddr* peer, socklen_t length, Call call) {
  if (Connection::find(fd) == nullptr) return call();
  if (peer != nullptr && length >= sizeof peer->sa_family && peer->sa_family == AF_UNSPEC) pin(fd, Reason::call);
  const int result = call();
  if ((result == 0 || errno == EINPROGRESS) && (journal::is_open() || host::policy().traffic_before_move == 0)) {
    with_connection(fd, [](Connection& connection) { connection.note_connected(); });
  }
  return result;
}

void follow_inherited(int fd, bool is_at_load) {
  if (const SavedErrno saved_errno; this_thread().depth != 0 || !tcp::is_tcp(fd)) return;
  const Guard guard;
  Table::try_to_add(fd, [&] {
    if (tcp::option(fd, SOL_SOCKET, SO_ACCEPTCONN) == 1) return Table::add(fd, listeners());
    Connection* twin = connection_with_inode(tcp::inode(fd));
    if (twin == nullptr) {
      Connection& connection = Connection::open(fd);
      connection.state.has_foreign_holder = !is_at_load;
      return inherit(connection);
    }
    add_twin(*twin, fd);
    if (!is_at_load) take_back(*twin);  // Duplicates that come through exec have one promise between them.
  });
}

int duplicate(int fd, int target, Call call) {
  if (fd == target || (Table::find(fd) == nullptr && Table::find(target) == nullptr)) return call();
  Guard guard;
  Outcome outcome;
  {
    const bool replaces = target >= 0 && fcntl(fd, F_GETFD) >= 0;
    if (replaces) stand_ins::provide_for(target);
    const KeptHolding holding{target};
    if (replaces) Table::remove(target);
    outcome = Outcome{call()};
  }
  if (Entry* entry = Table::at(fd); entry != nullptr && outcome.value >= 0) add_twin(*entry, outcome.value);
  return outcome.hand_back(guard);
}

int close(int fd, Call call) {
  if (Table::find(fd) == nullptr) return call();
  Guard guard;
  std::optional<Outcome> outcome;
  stand_ins::provide_for(fd);
  {
    const KeptHolding holding{fd};
    Table::remove(fd);
    if (holding) {
      const os::NoCancellation no_cancellation;
      outcome.emplace(call());
    }
  }
  if (outcome) return outcome->hand_back(guard);
  guard.unlock();
  return call();  // It may linger.
}

void forget(int fd) {
  if (Table::find(fd) == nullptr) return;
  const Guard guard;
  stand_ins::provide_for(fd);
  Connection* connection = Connection::from(Table::at(fd));
  // The process is about to lose its locks.
  if (connection != nullptr && connection->state.inode != 0 && connection->descriptors.size() > 1) {
    pin(*connection, Reason::call);
  }
  Table::remove(fd);
}

int shut_down(int fd, int how, Call call) {
  if (Connection::find(fd) == nullptr) return call();
  Guard guard;
  Connection* connection = Connection::from(Table::at(fd));
  if (connection != nullptr) begin_to_use(*connection);
  if (connection != nullptr && connection->stream) {
    if (how == SHUT_WR) connection->stream->shut_down_writing();
    // What the kernel does with bytes that come afterwards is best left to it.
    if (how == SHUT_RD || how == SHUT_RDWR) hand_over(*connection, Reason::half_closed);
  }
  if (connection != nullptr && !connection->stream) {
    connection->withdraw_offer();  // A FIN that no word has announced would tell the peer that this end is dead.
    if (how == SHUT_RD || how == SHUT_RDWR) connection->state.is_pinned = true;
  }
  const Outcome outcome{call()};
  if (connection != nullptr && connection->stream) connection->announce(connection->stream->attend_to_tcp(POLLOUT));
  return outcome.hand_back(guard);
}

int set_option(int fd, int level, int name, Call call) {
  if (needs_kernel(level, name)) pin(fd, Reason::option);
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
  if (wants_signals) pin(fd, Reason::option);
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
    if (connection.remainder) *count += static_cast<int>(connection.remainder->left(fd));
    if (!connection.stream) return;
    Engine::current()->poll();
    *count = static_cast<int>(connection.stream ? connection.stream->available() : tcp::unread(fd));
  });
}

void pin(int fd, Reason why) {
  with_connection(fd, [&](Connection& connection) { pin(connection, why); });
}

}  // namespace verbena::stream
