// The names and numbers by which the device identifies itself, in the verbs and in sysfs alike.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "config/settings.hpp"
#include "os/process.hpp"

namespace verbena::config {

inline constexpr std::uint32_t kMaxDevices = 8;
inline constexpr const char* kFirmwareVersion = "1.0.0";
inline constexpr std::uint32_t kVendorId = 0x02'5642;  // A locally administered prefix, which no vendor has.
inline constexpr std::uint32_t kVendorPartId = 1;
inline constexpr std::uint8_t kPortNumber = 1;
inline constexpr std::uint16_t kDefaultPkey = 0xffff;
inline constexpr std::uint16_t kPortLid = 1;  // On the InfiniBand link layer. An Ethernet port has none.
inline constexpr std::uint32_t kGidTableLength = 32;

inline std::string device_name(std::uint32_t device) { return "verbena" + std::to_string(device); }
inline std::string uverbs_name(std::uint32_t device) { return "uverbs" + std::to_string(device); }

inline std::uint32_t port_capabilities(const Settings& settings) {
  return IBV_PORT_CM_SUP | (settings.limits.has(IBV_DEVICE_AUTO_PATH_MIG) ? std::uint32_t{IBV_PORT_AUTO_MIGR_SUP} : 0) |
         (settings.link_layer == LinkLayer::ethernet ? std::uint32_t{IBV_PORT_IP_BASED_GIDS} : 0);
}

// FNV-1a, and a last round that carries the last byte into the top bits. Unlike std::hash, the same in every build.
inline std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100'0000'01b3;
  return (hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15;
}

// In host byte order. The same in every process of a fabric and a network namespace, and different from host to host.
inline std::uint64_t node_guid(const Settings& settings, std::uint32_t device = 0) {
  constexpr unsigned kSerialBits = 40;
  const std::string fabric = settings.is_shared() ? "" : settings.fabric_key() + '/' + std::to_string(os::user_id());
  const std::uint64_t hash = hash_of(fabric + '/' + os::host_identity());
  return std::uint64_t{kVendorId} << kSerialBits | (hash >> (64 - kSerialBits) ^ device);
}

}  // namespace verbena::config
