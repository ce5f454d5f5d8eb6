#include "sysfs/linux/tree.hpp"

#include <net/if.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdio>

#include "config/identity.hpp"
#include "fabric/interfaces.hpp"
#include "fabric/rendezvous.hpp"
#include "sysfs/port_counters.hpp"

namespace verbena::sysfs {
namespace {

using config::Settings;
using Line = Result<std::string>;

constexpr unsigned kUverbsMajor = 231;
constexpr unsigned kUverbsMinor = 192;
constexpr unsigned kMiscMajor = 10;
constexpr unsigned kRdmaCmMinor = 58;

std::string hexadecimal(unsigned value, int digits) {
  std::array<char, 16> text{};
  std::snprintf(text.data(), text.size(), "%0*x", digits, value);
  return text.data();
}

// "fe80:0000:...", as GIDs and GUIDs are shown.
std::string in_groups(std::span<const std::uint8_t> bytes) {
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) text += ':' + hexadecimal(bytes[at] << 8 | bytes[at + 1], 4);
  return text.substr(1);
}

Line guid(const Settings& settings, std::uint32_t device) {
  const std::uint64_t big_endian = htobe64(config::node_guid(settings, device));
  return in_groups({reinterpret_cast<const std::uint8_t*>(&big_endian), sizeof big_endian});
}

bool is_infiniband(const Settings& settings) { return settings.link_layer == config::LinkLayer::infiniband; }
Line link_layer(const Settings& settings) { return is_infiniband(settings) ? "InfiniBand" : "Ethernet"; }
Line lid(const Settings& settings) { return "0x" + hexadecimal(is_infiniband(settings) ? config::kPortLid : 0, 1); }

Line capabilities(const Settings& settings) { return "0x" + hexadecimal(config::port_capabilities(settings), 8); }

// The device is as near to one processor as to any other.
Line processor_list(const Settings&) {
  const int count = get_nprocs_conf();
  return count == 1 ? "0" : "0-" + std::to_string(count - 1);
}
Line processor_mask(const Settings&) {
  const int last = get_nprocs_conf() - 1;
  std::string mask = hexadecimal(0xffff'ffffU >> (31 - last % 32), 1);
  for (int word = 0; word < last / 32; ++word) mask += ",ffffffff";
  return mask;
}

Result<fabric::Channel> connect_to_agent(const Settings& settings) {
  VERBENA_TRY_LET(rendezvous, fabric::Rendezvous::open(settings));
  return rendezvous->connect_to_agent();
}

// The agent's table; or, with no agent, the one that the next would begin with.
std::optional<fabric::GidEntry> gid_entry(const Settings& settings, std::uint32_t index) {
  if (const auto agent = connect_to_agent(settings)) {
    const auto table = agent->ask<fabric::GidTable>(fabric::protocol::QueryAddresses{os::network_namespace()});
    if (table && table->entry(0)) return table->entry(index);
  }
  const auto table = fabric::initial_gid_table(settings);
  return table ? table->entry(index) : std::nullopt;
}

bool is_down(const Settings& settings, std::uint32_t device) {
  const auto agent = connect_to_agent(settings);
  if (!agent) return false;
  const auto condition = agent->ask<fabric::protocol::FabricStatus>(fabric::protocol::ChangeOutages{});
  return condition && condition->outages.is_down(device);
}
Line port_state(const Settings& settings, std::uint32_t device) {
  return is_down(settings, device) ? "1: DOWN" : "4: ACTIVE";
}
Line physical_state(const Settings& settings, std::uint32_t device) {
  return is_down(settings, device) ? "2: Polling" : "5: LinkUp";
}

Line counter(const Settings& settings, std::uint32_t device, std::size_t index) {
  fabric::protocol::PortCounters counted;  // With no agent, no program is running.
  if (const auto agent = connect_to_agent(settings)) {
    const auto answer = agent->ask<fabric::protocol::PortCounters>(fabric::protocol::QueryCounters{device});
    if (answer) counted = *answer;
  }
  return std::to_string(list_port_counters(counted, settings.is_networked()).at(index).value);
}

Line gid(const Settings& settings, std::uint32_t index) {
  return in_groups(gid_entry(settings, index).value_or(fabric::GidEntry{}).address.bytes);
}

Line gid_type(const Settings& settings, std::uint32_t index) {
  if (!gid_entry(settings, index)) return Error{EINVAL, "GID {} is empty", index};
  return is_infiniband(settings) ? "IB/RoCE v1" : "RoCE v2";
}

Line interface_name(std::uint32_t interface_index) {
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(interface_index, name.data()) == nullptr) return Error::from_errno("if_indextoname");
  return name.data();
}

Line gid_interface(const Settings& settings, std::uint32_t index) {
  const auto entry = gid_entry(settings, index);
  if (!entry || is_infiniband(settings)) return Error{EINVAL, "GID {} belongs to no interface", index};
  return interface_name(entry->interface_index);
}

Line first_interface() {
  VERBENA_TRY_LET(settings, Settings::from_environment());
  if (!settings.is_networked()) return interface_name(os::kLoopbackInterface);
  return gid_interface(settings, 0);
}

class Builder {
 public:
  void folder(const std::string& path) {
    if (is_in_tree(path.c_str()) && std::ranges::count(nodes_, path, &Node::path) == 0) add({path, S_IFDIR | 0755});
  }
  void device(const std::string& path, dev_t number) { add({path, S_IFCHR | 0666, number}); }
  void link(const std::string& path, const std::string& target) {
    add({.path = path, .mode = S_IFLNK | 0777, .target = target});
  }
  void file(const std::string& path, const std::string& line) {
    add({path, S_IFREG | 0444, 0, [line]() -> Line { return line; }});
  }
  template <class... Arguments>
  void file(const std::string& path, Line (*line)(const Settings&, Arguments...), Arguments... arguments) {
    const auto read = [=]() -> Line {
      VERBENA_TRY_LET(settings, Settings::from_environment());
      return line(settings, arguments...);
    };
    add({path, S_IFREG | 0444, 0, read});
  }

  std::vector<Node> finish() { return std::move(nodes_); }

 private:
  void add(Node node) {
    folder(node.path.substr(0, node.path.rfind('/')));
    nodes_.push_back(std::move(node));
  }

  std::vector<Node> nodes_;
};

void describe_port(Builder& tree, const std::string& port, std::uint32_t device) {
  tree.file(port + "/state", port_state, device);
  tree.file(port + "/phys_state", physical_state, device);
  tree.file(port + "/rate", "100 Gb/sec (4X EDR)");
  tree.file(port + "/link_layer", link_layer);
  tree.file(port + "/cap_mask", capabilities);
  tree.file(port + "/lid", lid);
  tree.file(port + "/lid_mask_count", "0");
  tree.file(port + "/sm_lid", lid);
  tree.file(port + "/sm_sl", "0");
  tree.file(port + "/pkeys/0", "0x" + hexadecimal(config::kDefaultPkey, 4));
  for (std::uint32_t index = 0; index < config::kGidTableLength; ++index) {
    tree.file(port + "/gids/" + std::to_string(index), gid, index);
    tree.file(port + "/gid_attrs/types/" + std::to_string(index), gid_type, index);
    tree.file(port + "/gid_attrs/ndevs/" + std::to_string(index), gid_interface, index);
  }
  const std::vector<PortCounter> counters = list_port_counters({}, false);
  for (std::size_t index = 0; index < counters.size(); ++index)
    tree.file(port + '/' + counters[index].path, counter, device, index);
}

// hwloc leaves out a device whose `device` is no link.
void link_to_parent(Builder& tree, const std::string& folder, std::uint32_t index) {
  tree.link(folder + "/device", "../../../devices/verbena/" + config::device_name(index));
}

void describe_parent(Builder& tree, std::uint32_t index) {
  const std::string parent = std::string{kParentsFolder} + '/' + config::device_name(index);
  tree.file(parent + "/numa_node", "-1");
  tree.file(parent + "/local_cpulist", processor_list);
  tree.file(parent + "/local_cpus", processor_mask);
  tree.folder(parent + "/infiniband_verbs/" + config::uverbs_name(index));
  const Line interface = first_interface();
  tree.folder(parent + "/net/" + (interface ? *interface : "lo"));
}

void describe_uverbs(Builder& tree, std::uint32_t index) {
  const std::string folder = std::string{kVerbsClassFolder} + '/' + config::uverbs_name(index);
  tree.file(folder + "/ibdev", config::device_name(index));
  tree.file(folder + "/abi_version", "1");
  tree.file(folder + "/dev", std::to_string(kUverbsMajor) + ':' + std::to_string(kUverbsMinor + index));
  link_to_parent(tree, folder, index);
  tree.device(std::string{kDeviceFolder} + '/' + config::uverbs_name(index),
              makedev(kUverbsMajor, kUverbsMinor + index));
}

void describe_device(Builder& tree, std::uint32_t index) {
  const std::string device = std::string{kClassFolder} + '/' + config::device_name(index);
  tree.file(device + "/node_type", "1: CA");
  tree.file(device + "/node_desc", config::device_name(index));
  tree.file(device + "/node_guid", guid, index);
  tree.file(device + "/sys_image_guid", guid, index);
  tree.file(device + "/fw_ver", config::kFirmwareVersion);
  tree.file(device + "/board_id", "verbena");
  tree.file(device + "/hca_type", "verbena");
  tree.file(device + "/hw_rev", "0x0");
  link_to_parent(tree, device, index);
  describe_port(tree, device + "/ports/" + std::to_string(config::kPortNumber), index);
  describe_uverbs(tree, index);
  describe_parent(tree, index);
}

}  // namespace

std::uint32_t count_devices() {
  const Result<Settings> settings = Settings::from_environment();
  return settings ? settings->devices : 1;
}

std::vector<Node> describe_devices(std::uint32_t count) {
  Builder tree;
  tree.file(std::string{kVerbsClassFolder} + "/abi_version", "6");
  tree.device(std::string{kDeviceFolder} + "/rdma_cm", makedev(kMiscMajor, kRdmaCmMinor));
  for (std::uint32_t index = 0; index < count; ++index) describe_device(tree, index);
  return tree.finish();
}

}  // namespace verbena::sysfs
