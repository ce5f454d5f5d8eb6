#include "agent/announcer.hpp"

#include "os/control_channel.hpp"
#include "os/process.hpp"
#include "os/random.hpp"

namespace verbena::agent {
namespace {

constexpr std::size_t kMostListenersAnnounced = 64;

}  // namespace

Announcer::Announcer(const config::Settings& settings)
    : agent_(static_cast<std::uint32_t>(os::random_bits())),
      network_(settings.is_shared() ? os::network_namespace() : 0),
      announcement_(fabric::Announcement::of(settings)) {
  update_names();
}

void Announcer::follow(const fabric::GidTable& addresses) {
  if (!announcement_.is_networked()) return;
  announcement_.addresses.clear();
  for (const fabric::GidEntry& entry : addresses.addresses()) announcement_.addresses.push_back(entry.address);
  update_names();
}

void Announcer::follow(const LeaseTable& leases) {
  if (std::exchange(listener_changes_, leases.listener_changes()) == leases.listener_changes()) return;
  announcement_.listeners = leases.first_listeners(kMostListenersAnnounced, network_);
  update_names();
}

// Each name takes a descriptor, and the fabric's processes need those more.
void Announcer::update_names() {
  const std::set<std::string> wanted = announcement_.names(agent_);
  std::erase_if(names_, [&](const auto& held) { return !wanted.contains(held.first); });
  for (const std::string& name : wanted) {
    if (names_.contains(name)) continue;
    auto claim = os::claim_name(name);
    if (claim && static_cast<std::uint64_t>(claim->get()) < os::descriptor_limit() / 4)
      names_[name] = std::move(*claim);
  }
}

}  // namespace verbena::agent
