#include "linux/stream/stand_ins.hpp"

#include <fcntl.h>

#include "linux/stream/engine.hpp"
#include "linux/stream/sharing.hpp"
#include "linux/stream/wait.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::stream::stand_ins {
namespace {

std::vector<int>& all() {
  static auto* const fds = new std::vector<int>;
  return *fds;
}

// The last descriptor's close() may linger, and so comes after the guard.
os::Fd remove(int fd) {
  std::erase(all(), fd);
  const KeptHolding holding{fd};
  Table::remove(fd);
  os::Fd removed{fd};
  if (holding) removed.reset();
  return removed;
}

}  // namespace

void provide_for(int fd) {
  Connection* connection = Connection::from(Table::at(fd));
  if (connection == nullptr || Engine::current() == nullptr) return;
  for (Waiter* waiter = Engine::current()->first_waiter(); waiter != nullptr; waiter = waiter->next) {
    if (waiter->descriptor != fd) continue;
    const KeptHolding holding{*connection, fd};
    os::Fd twin = os::fd_from(fcntl, fd, F_DUPFD_CLOEXEC, 0);
    const bool is_added = Table::try_to_add(twin.get(), [&] {
      all().reserve(all().size() + 1);
      Table::add(twin.get(), *connection);
    });
    if (!is_added) {
      waiter->wake();
      continue;
    }
    all().push_back(twin.get());
    waiter->stand_in = waiter->descriptor = twin.release();
  }
}

void close_own() {
  Waiter* waiter = this_thread().waiter;
  if (waiter == nullptr || waiter->stand_in < 0) [[likely]]
    return;
  os::Fd removed;
  const Guard guard;
  if (const int fd = waiter->stand_in.exchange(-1); fd >= 0) removed = remove(fd);
}

void close_all() {
  while (!all().empty()) remove(all().back());
}

}  // namespace verbena::stream::stand_ins
