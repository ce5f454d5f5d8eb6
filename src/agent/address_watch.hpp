// The fabric's GID table, which follows the host's interfaces. Where the system forbids watching them, it stays fixed.
#pragma once

#include <functional>

#include "fabric/gid_table.hpp"
#include "os/event_loop.hpp"

namespace verbena::agent {

class AddressWatch {
 public:
  AddressWatch(os::EventLoop& loop, const config::Settings& settings, std::function<void()> on_change);

  // Empty if the host has lost an address of a networked fabric, until a process replays the table that it knows.
  const fabric::GidTable& table() const { return table_; }
  // Takes over the indexes that an earlier agent gave out. Only the first call counts.
  void inherit(const fabric::GidTable& table);

 private:
  void follow_host(fabric::GidTable table);

  const config::Settings& settings_;
  std::function<void()> on_change_;
  os::Fd changes_;
  fabric::GidTable table_;
  bool has_inherited_ = false;
};

}  // namespace verbena::agent
