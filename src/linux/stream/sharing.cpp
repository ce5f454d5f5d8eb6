#include "linux/stream/sharing.hpp"

#include <unistd.h>

#include "linux/stream/engine.hpp"
#include "linux/stream/hand_over.hpp"
#include "linux/stream/holders.hpp"
#include "os/backoff.hpp"

namespace verbena::stream {
namespace {

// Looking out for a bystander takes a timer, which an idle connection should not keep running.
constexpr auto kLongestIdleClaim = std::chrono::seconds{1};

void take_locks(const Connection& connection, int fd) {
  connection.stands_by ? holders::stand_by(fd) : holders::join(fd);
  if (connection.state.has_claim) holders::set_claim(fd, true);
}

}  // namespace

void join_holders(Connection& connection) {
  if (connection.state.inode != 0) return;
  connection.state.inode = tcp::inode(connection.fd);
  holders::join(connection.fd);
}

void stand_by_if_idle(Connection& connection) {
  if (connection.stands_by || connection.state.is_pinned || connection.remainder || !connection.watchers.empty() ||
      std::ranges::min(connection.descriptors) <= STDERR_FILENO || why_all_are_pinned()) {
    return;
  }
  connection.stands_by = connection.is_diverted = true;
  if (connection.is_in_a_call()) {
    connection.stands_by = connection.is_diverted = false;
    return;
  }
  holders::stand_by(connection.fd);
}

void take_role_in_child(Connection& connection) { take_locks(connection, connection.fd); }

// This end of the locks is join and then look, and that in claim() is claim and then look. One sees the other.
void stop_standing_by(Connection& connection) {
  holders::join(connection.fd);
  for (os::Backoff backoff; holders::is_claimed(connection.fd); backoff.pause()) {
    if (Engine* engine = Engine::current()) engine->gather();  // That process may be waiting for this one likewise.
  }
  if (holders::is_unsound(connection.fd)) {
    tcp::reset(connection.fd,
               Error{ECONNRESET, "another process had it on RDMA, and could not leave its unread bytes to the kernel"});
    holders::set_unsound(connection.fd, false);
  }
  connection.stands_by = connection.is_diverted = false;
}

bool claim(Connection& connection) {
  if (connection.state.inode == 0) return true;
  holders::set_claim(connection.fd, true);
  const bool is_alone = holders::is_only_user(connection.fd);
  connection.state.has_claim = is_alone && holders::has_bystander(connection.fd);
  if (!connection.state.has_claim) holders::set_claim(connection.fd, false);
  connection.state.active_at = os::Clock::now();
  return is_alone;
}

void release_claim(Connection& connection) {
  if (!std::exchange(connection.state.has_claim, false)) return;
  holders::set_unsound(connection.fd, connection.remainder != nullptr);
  holders::set_claim(connection.fd, false);
}

void review_claim(Connection& connection, os::Instant now) {
  Connection::State& state = connection.state;
  const std::uint64_t carried = connection.traffic.total();
  if (std::exchange(state.carried_when_active, carried) != carried) state.active_at = now;
  if (now - state.active_at > kLongestIdleClaim || !holders::is_only_user(connection.fd)) {
    hand_over(connection, Reason::shared);
  }
}

KeptHolding::KeptHolding(int closing) {
  Connection* connection = Connection::from(Table::at(closing));
  if (connection == nullptr || connection->descriptors.size() < 2) return;
  begin(*connection, connection->descriptors[connection->descriptors[0] == closing ? 1 : 0]);
}

KeptHolding::KeptHolding(Connection& connection, int staying) { begin(connection, staying); }

void KeptHolding::begin(Connection& connection, int staying) {
  if (connection.state.inode == 0) return;
  connection_ = &connection;
  staying_ = staying;
  if (!connection.stands_by) holders::set_rejoining(staying_, is_marked_ = true);
}

KeptHolding::~KeptHolding() {
  if (connection_ == nullptr) return;
  take_locks(*connection_, staying_);
  if (is_marked_) holders::set_rejoining(staying_, false);
}

}  // namespace verbena::stream
