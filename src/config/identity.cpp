#include "config/identity.hpp"

#include "os/process.hpp"

namespace verbena::config {

// FNV-1a, and a last round that carries the last byte into the top bits.
std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100'0000'01b3;
  return (hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15;
}

std::uint64_t node_guid(const Settings& settings, std::uint32_t device) {
  constexpr unsigned kSerialBits = 40;
  const std::uint64_t hash = hash_of(settings.fabric_key() + '/' + os::host_identity());
  return std::uint64_t{kVendorId} << kSerialBits | (hash >> (64 - kSerialBits) ^ device);
}

}  // namespace verbena::config
