#include "fabric/announcement.hpp"

#include <algorithm>
#include <map>

#include "config/option_text.hpp"
#include "os/control_channel.hpp"
#include "os/process.hpp"

namespace verbena::fabric {
namespace {

// A name is PREFIX AGENT / LETTER VALUE, and has room for 107 bytes.
constexpr const char* kAnnouncementPrefix = "verbena/about/";
constexpr std::size_t kLongestDirectory = 80;

std::string without_control_characters(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

void read_fact(char letter, const std::string& value, Announcement& into) {
  const std::size_t slash = std::min(value.find('/'), value.size());
  std::uint64_t number = 0;
  parse_number(std::string_view{value}.substr(0, slash), number);
  const auto address = IpAddress::parse(value.substr(letter == 'l' ? std::min(slash + 1, value.size()) : 0));
  if (letter == 'u') into.user = static_cast<std::uint32_t>(number);
  if (letter == 'k') into.key = value;
  if (letter == 'd') into.directory = value;
  if (letter == 'p') into.udp_port = static_cast<std::uint16_t>(number);
  if (letter == 'f') into.forcing = static_cast<Announcement::Forcing>(number % 4);
  if (letter == 'a' && address) into.addresses.push_back(*address);
  if (letter == 'l' && address) into.listeners.push_back({number, *address});
}

}  // namespace

Announcement Announcement::of(const config::Settings& settings) {
  Announcement own{.user = os::user_id(), .key = without_control_characters(settings.fabric_key())};
  own.directory = without_control_characters(settings.shared_directory);
  if (own.directory.size() > kLongestDirectory)
    own.directory.replace(0, own.directory.size() - kLongestDirectory + 3, "...");
  if (settings.is_networked()) own.udp_port = settings.udp_port;
  if (settings.forces_roce) own.forcing = Forcing::transport;
  if (settings.wire_options.impairments.are_any()) own.forcing = Forcing::fault;
  if (!settings.wire_options.capture.empty()) own.forcing = Forcing::capture;
  return own;
}

std::vector<Announcement> Announcement::read_all() {
  std::map<std::string, Announcement> by_agent;
  if (const auto names = os::names_after(kAnnouncementPrefix)) {
    for (const std::string& name : *names) {
      const std::size_t slash = name.find('/');
      if (slash == name.npos || slash + 1 == name.size()) continue;
      read_fact(name[slash + 1], without_control_characters(name.substr(slash + 2)), by_agent[name.substr(0, slash)]);
    }
  }
  std::vector<Announcement> all;
  for (auto& [agent, announcement] : by_agent) {
    if (!announcement.key.empty()) all.push_back(std::move(announcement));
  }
  return all;
}

std::set<std::string> Announcement::names(std::uint32_t agent) const {
  const std::string start = kAnnouncementPrefix + std::to_string(agent) + '/';
  std::set<std::string> all{start + 'u' + std::to_string(user), start + 'k' + key};
  if (is_shared()) all.insert(start + 'd' + directory);
  if (is_networked()) all.insert(start + 'p' + std::to_string(udp_port));
  if (forcing != Forcing::none) all.insert(start + 'f' + std::to_string(static_cast<int>(forcing)));
  for (const IpAddress& address : addresses) all.insert(start + 'a' + address.text());
  for (const auto& [service_id, address] : listeners) {
    all.insert(start + 'l' + std::to_string(service_id) + '/' + address.text());
  }
  return all;
}

bool Announcement::is_same_fabric(const Announcement& other) const {
  return directory == other.directory && (is_shared() || (user == other.user && key == other.key));
}

std::string Announcement::fabric_name() const { return is_networked() ? key.substr(0, key.rfind('@')) : key; }

}  // namespace verbena::fabric
