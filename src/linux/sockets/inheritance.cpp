#include "linux/sockets/inheritance.hpp"

#include <fcntl.h>

#include <cstring>

#include "linux/sockets/settings.hpp"
#include "linux/sockets/suspension.hpp"
#include "linux/stream/hand_over.hpp"

namespace verbena::sockets {
namespace {

using stream::Connection;
using stream::GlobalLock;
using stream::Reason;

bool may_have_connections() { return stream::Table::limit() != 0 && !stream::is_internal_call(); }

bool survives_exec(const Connection& connection) {
  return connection.is_named_for_spawn ||
         std::ranges::any_of(connection.descriptors, [](int fd) { return (fcntl(fd, F_GETFD) & FD_CLOEXEC) == 0; });
}

void give_away(Connection& connection, Reason why) {
  connection.return_to_kernel(why);
  connection.sharing.begin_transfer();
}

void take_back(Connection& connection) { connection.sharing.end_transfer(); }

void give_survivors_away() {
  stream::hand_over_all(Reason::exec, [](const Connection& connection) { return survives_exec(connection); });
  Connection::for_each([](Connection& connection) {
    if (survives_exec(connection)) give_away(connection, Reason::exec);
  });
}

void take_survivors_back() {
  const GlobalLock lock;
  Connection::for_each([](Connection& connection) {
    if (survives_exec(connection)) take_back(connection);
  });
}

// If the process goes on after all, as when exec fails, later lines count from zero.
void log_all_closed() {
  Connection::for_each([](Connection& connection) {
    connection.log_closed();
    connection.traffic.clear();
  });
}

template <class Visit>
void for_each_right(const msghdr& message, Visit visit) {
  auto* const whole = const_cast<msghdr*>(&message);
  if (message.msg_control == nullptr) return;
  const auto* const end = static_cast<const unsigned char*>(message.msg_control) + message.msg_controllen;
  for (cmsghdr* part = CMSG_FIRSTHDR(whole); part != nullptr; part = CMSG_NXTHDR(whole, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len && CMSG_DATA(part) + at + sizeof(int) <= end;
         at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      visit(fd);
    }
  }
}

}  // namespace

int exec(stream::Call call) {
  if (!may_have_connections()) return call();
  {
    const GlobalLock lock;
    stream::hand_over_all(Reason::exec);
    give_survivors_away();
    log_all_closed();
  }
  const int result = call();
  take_survivors_back();
  return result;
}

void spawn(FunctionRef<bool()> call) {
  note_uncounted_holder();
  const bool has_any = may_have_connections();
  if (has_any) {
    const GlobalLock lock;
    give_survivors_away();
  }
  if (!call() && has_any) take_survivors_back();
}

void before_process_ends() {
  if (!may_have_connections()) return;
  const GlobalLock lock;
  log_all_closed();
  stream::keep_all_on_tcp(Reason::exit);
}

void keep_all_on_tcp(Reason why) {
  if (!is_programs_call()) return;
  const GlobalLock lock;
  stream::keep_all_on_tcp(why);
}

bool carries_connection(const msghdr& message) {
  bool has_any = false;
  if (stream::Table::limit() == 0) return false;
  for_each_right(message, [&](int fd) { has_any = has_any || Connection::find(fd) != nullptr; });
  return has_any;
}

ssize_t send_with_rights(const msghdr* message, stream::PlainCall plain) {
  if (message != nullptr && message->msg_controllen != 0) note_uncounted_holder();
  if (message == nullptr || !carries_connection(*message)) return plain();
  for_each_right(*message, [](int fd) {
    stream::with_connection(fd, [](Connection& connection) { give_away(connection, Reason::scm_rights); });
  });
  const ssize_t sent = plain();
  if (sent < 0) for_each_right(*message, [](int fd) { stream::with_connection(fd, take_back); });
  return sent;
}

void inherit_rights(const msghdr& message) {
  if (!is_on()) return;
  for_each_right(message, [](int fd) { stream::follow_inherited(open_for_program([fd] { return fd; }), false); });
}

}  // namespace verbena::sockets
