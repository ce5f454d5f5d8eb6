#include "memory/linux/mapping_attributes.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cinttypes>
#include <iterator>
#include <sstream>

#include "os/linux/proc_file.hpp"

namespace verbena::memory {
namespace {

bool has_numa_policy(std::uint64_t address) {
  int mode = MPOL_DEFAULT;
  return syscall(SYS_get_mempolicy, &mode, nullptr, 0, address, MPOL_F_ADDR) == 0 && mode != MPOL_DEFAULT;
}

}  // namespace

std::optional<MappingAttributes> MappingAttributes::read(std::uint64_t address) {
  MappingAttributes found;
  os::AddressRange area;
  const bool is_found = os::find_line("/proc/thread-self/smaps", [&](std::string_view line) {
    if (os::AddressRange next; std::sscanf(line.data(), "%" SCNx64 "-%" SCNx64, &next.begin, &next.end) == 2)
      area = next;
    if (!area.contains(address)) return false;
    if (os::number_after("ProtectionKey:", line).value_or(0) != 0) found.has_key_or_policy_ = true;
    if (!line.starts_with("VmFlags:")) return false;
    std::istringstream words{std::string{line.substr(line.find(':') + 1)}};
    found.flags_.insert(std::istream_iterator<std::string>{words}, {});
    return true;
  });
  if (!is_found) return std::nullopt;
  found.has_key_or_policy_ = found.has_key_or_policy_ || has_numa_policy(address);
  return found;
}

bool MappingAttributes::are_defaults() const {
  static constexpr std::array<std::string_view, 8> kUsual{"ac", "me", "mr", "mw", "nr", "rd", "sd", "wr"};
  return !has_key_or_policy_ && std::ranges::includes(kUsual, flags_, std::less<std::string_view>{});
}

void MappingAttributes::apply_to(os::AddressRange range) const {
  for (const auto& [flag, advice] : {std::pair{"dd", MADV_DONTDUMP},
                                     {"hg", MADV_HUGEPAGE},
                                     {"nh", MADV_NOHUGEPAGE},
                                     {"sr", MADV_SEQUENTIAL},
                                     {"rr", MADV_RANDOM}}) {
    if (flags_.contains(flag)) syscall(SYS_madvise, range.begin, range.size(), advice);
  }
  // mlockall(MCL_FUTURE) may have locked it.
  flags_.contains("lo") ? syscall(SYS_mlock2, range.begin, range.size(), flags_.contains("lf") ? MLOCK_ONFAULT : 0)
                        : syscall(SYS_munlock, range.begin, range.size());
}

}  // namespace verbena::memory
