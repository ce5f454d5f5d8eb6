// A GID table that follows the interfaces of this network namespace. Where the system forbids watching, it stays fixed.
#pragma once

#include <functional>

#include "fabric/gid_table.hpp"
#include "os/event_loop.hpp"

namespace verbena::fabric {

class AddressWatch {
 public:
  AddressWatch(os::EventLoop& loop, const config::Settings& settings, std::function<void()> on_change);

  // Empty if the host has lost an address of a networked fabric, until a process replays the table that it knows.
  const GidTable& table() const { return table_; }
  // Takes over the indexes that an earlier agent gave out. Only the first call counts.
  void inherit(const GidTable& table);

 private:
  void follow_host(GidTable table);

  const config::Settings& settings_;
  std::function<void()> on_change_;
  os::Fd changes_;
  GidTable table_;
  bool has_inherited_ = false;
};

}  // namespace verbena::fabric
