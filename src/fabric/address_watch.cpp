#include "fabric/address_watch.hpp"

#include "fabric/interfaces.hpp"

namespace verbena::fabric {

AddressWatch::AddressWatch(os::EventLoop& loop, const config::Settings& settings, std::function<void()> on_change)
    : settings_(settings), on_change_(std::move(on_change)), changes_(os::watch_interfaces()) {
  if (const auto initial = initial_gid_table(settings)) table_ = *initial;
  if (!changes_) return;
  // A notification is only a cue to list the addresses again, so losing one or failing to parse one does no harm.
  std::ignore = loop.watch(changes_.get(), [this] {
    os::clear_interface_changes(changes_);
    follow_host(table_);
  });
}

void AddressWatch::inherit(const GidTable& table) {
  if (!std::exchange(has_inherited_, true)) follow_host(table);
}

void AddressWatch::follow_host(GidTable table) {
  fabric::follow_host(settings_, table);
  if (std::exchange(table_, table) != table) on_change_();
}

}  // namespace verbena::fabric
