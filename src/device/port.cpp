#include "device/port.hpp"

#include "config/identity.hpp"

namespace verbena::device {

void Port::add_listener(AsyncEvents& events, std::uint32_t adapter) {
  const std::scoped_lock lock{mutex_};
  listeners_.emplace(&events, adapter);
}

void Port::remove_listener(AsyncEvents& events) {
  const std::scoped_lock lock{mutex_};
  listeners_.erase(&events);
}

void Port::announce_gid_change() {
  const std::scoped_lock lock{mutex_};
  for (const auto& [events, adapter] : listeners_)
    events->raise({.element = {.port_num = config::kPortNumber}, .event_type = IBV_EVENT_GID_CHANGE});
}

void Port::announce_outages(shm::Outages now) {
  const std::scoped_lock lock{mutex_};
  const shm::Outages before = std::exchange(announced_, now);
  for (const auto& [events, adapter] : listeners_) {
    if (now.is_removed(adapter) && !before.is_removed(adapter)) {
      events->raise({.event_type = IBV_EVENT_DEVICE_FATAL});
    } else if (now.is_down(adapter) != before.is_down(adapter)) {
      events->raise({.element = {.port_num = config::kPortNumber},
                     .event_type = now.is_down(adapter) ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE});
    }
  }
}

}  // namespace verbena::device
