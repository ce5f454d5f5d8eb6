#pragma once

#include "linux/stream/connection.hpp"

// A socket that several processes hold. After a fork each stands by until it touches the socket. So one that is alone
// in using it can move it, as OpenSSH's session does while its monitor keeps a descriptor. All this needs the guard.
namespace verbena::stream {

// The socket is about to have, or has had, another holder.
void join_holders(Connection& connection);
// Before a fork, in the parent; and after it, in the child.
void stand_by_if_idle(Connection& connection);
void take_role_in_child(Connection& connection);

// Before any use of the socket. Waits until another process that has it on RDMA has returned it to TCP.
void stop_standing_by(Connection& connection);
inline void begin_to_use(Connection& connection) {
  if (connection.stands_by.load(std::memory_order_relaxed)) [[unlikely]]
    stop_standing_by(connection);
}

// Before a move. False if another process uses the socket.
bool claim(Connection& connection);
void release_claim(Connection& connection);
// Every few milliseconds, while there is a claim.
void review_claim(Connection& connection, os::Instant now);

// Surrounds the closing of one descriptor of a socket while another stays open.
class KeptHolding {
 public:
  explicit KeptHolding(int closing);
  KeptHolding(Connection& connection, int staying);
  ~KeptHolding();
  KeptHolding(const KeptHolding&) = delete;
  KeptHolding& operator=(const KeptHolding&) = delete;

  // Whether there are locks to keep, so that the descriptor has to be closed within this object's life.
  explicit operator bool() const { return connection_ != nullptr; }

 private:
  void begin(Connection& connection, int staying);

  Connection* connection_ = nullptr;
  int staying_ = -1;
  bool is_marked_ = false;
};

}  // namespace verbena::stream
