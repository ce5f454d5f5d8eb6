// What a fabric tells the other fabrics of its network namespace, so that they can say why a peer is out of reach. The
// agent holds one name for each fact. Anyone can read those names or forge them, so they serve only for advice.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "config/settings.hpp"

namespace verbena::fabric {

struct Announcement {
  // The option that makes a fabric use RoCEv2 even between its own processes.
  enum class Forcing : std::uint8_t { none, transport, capture, fault };

  struct Listener {
    std::uint64_t service_id = 0;
    IpAddress address;  // Unspecified if it takes any.
  };

  // Of this user's fabric with those settings, without addresses and listeners.
  static Announcement of(const config::Settings& settings);
  // All that there are, this fabric's too. None if the system does not list names.
  static std::vector<Announcement> read_all();

  std::set<std::string> names(std::uint32_t agent) const;  // `agent` tells one fabric's names from another's.

  bool is_shared() const { return !directory.empty(); }
  bool is_networked() const { return udp_port != 0; }
  bool is_same_fabric(const Announcement& other) const;
  std::string fabric_name() const;

  std::uint32_t user = 0;
  std::string key;        // Settings::fabric_key().
  std::string directory;  // That of --share, or its end if it is long.
  std::uint16_t udp_port = 0;
  Forcing forcing = Forcing::none;
  std::vector<IpAddress> addresses;  // Of a networked fabric. Any other has all of the host's.
  std::vector<Listener> listeners;
};

}  // namespace verbena::fabric
