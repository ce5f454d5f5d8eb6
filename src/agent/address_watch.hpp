#pragma once

#include <functional>

#include "fabric/gid_table.hpp"
#include "os/event_loop.hpp"
#include "os/fd.hpp"

namespace verbena::agent {

// The fabric's GID table, following the host's addresses. Where netlink is forbidden it stays as it began.
class AddressWatch {
 public:
  AddressWatch(os::EventLoop& loop, std::function<void()> on_change);

  const fabric::GidTable& table() const { return table_; }
  // Takes over the indexes that an earlier agent gave out. Only the first call counts.
  void inherit(const fabric::GidTable& table);

 private:
  void follow_host(fabric::GidTable table);

  std::function<void()> on_change_;
  os::Fd netlink_;
  fabric::GidTable table_;
  bool has_inherited_ = false;
};

}  // namespace verbena::agent
