#include "fabric/identity.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/c_boundary.hpp"
#include "os/fd.hpp"

namespace verbena::fabric {
namespace {

// The boot id, because containers that share a network namespace share neither a host name nor a machine id.
std::string host_identity() {
  const NoCancellation no_cancellation;
  std::array<char, 256> text{};
  const os::Fd file = os::Fd::open("/proc/sys/kernel/random/boot_id", O_RDONLY);
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0) gethostname(text.data(), text.size() - 1);
  return text.data();
}

}  // namespace

// FNV-1a, and a last round that carries the last byte into the top bits.
std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100'0000'01b3;
  return (hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15;
}

std::uint64_t namespace_inode(const char* path) {
  struct stat status {};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

std::uint64_t node_guid(const Settings& settings, std::uint32_t device) {
  constexpr unsigned kSerialBits = 40;
  const std::uint64_t hash =
      hash_of(settings.fabric_key() + '/' + std::to_string(geteuid()) + '/' +
              std::to_string(namespace_inode("/proc/thread-self/ns/net")) + '/' + host_identity());
  return std::uint64_t{kVendorId} << kSerialBits | (hash >> (64 - kSerialBits) ^ device);
}

}  // namespace verbena::fabric
