#include "os/memory_map.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <climits>
#include <cstdio>

#include "base/saved_errno.hpp"
#include "os/linux/descriptors.hpp"
#include "os/linux/proc_file.hpp"
#include "os/mapping.hpp"

namespace verbena::os {
namespace {

constexpr const char* kMapsPath = "/proc/thread-self/maps";  // /proc/self is empty once the main thread has ended.

// struct procmap_query, which the headers of older kernels lack.
struct AreaQuery {
  std::uint64_t size, query_flags, query_address;
  std::uint64_t begin, end, flags, page_size, offset, inode;
  std::uint32_t device_major, device_minor, name_size, build_id_size;
  std::uint64_t name_address, build_id_address;
};
constexpr unsigned long kQueryRequest = _IOWR('f', 17, AreaQuery);
constexpr std::uint64_t kReadable = 1, kWritable = 2, kExecutable = 4, kShared = 8, kCoveringOrNext = 0x10;

static_assert(kMayRead == PROT_READ && kMayWrite == PROT_WRITE && kMayExecute == PROT_EXEC);

int protection_of(bool readable, bool writable, bool executable) {
  return (readable ? PROT_READ : 0) | (writable ? PROT_WRITE : 0) | (executable ? PROT_EXEC : 0);
}

std::optional<MappedArea> parse_line(std::string_view line) {
  MappedArea area;
  std::array<char, 5> flags{};
  unsigned major = 0, minor = 0;
  std::uint64_t inode = 0;
  int name_at = 0;
  if (std::sscanf(line.data(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &area.range.begin,
                  &area.range.end, flags.data(), &area.offset, &major, &minor, &inode, &name_at) != 7) {
    return std::nullopt;
  }
  area.protection = protection_of(flags[0] == 'r', flags[1] == 'w', flags[2] == 'x');
  area.shared = flags[3] == 's';
  area.file = {makedev(major, minor), inode};
  line.remove_prefix(name_at);
  area.name = line.substr(0, line.find('\n'));
  return area;
}

// A raw system call, because some programs hook libc's madvise and take it for a change of the mapping.
long on_pages(long call, std::uint64_t address, std::uint64_t length, int argument) {
  return syscall(call, page_floor(address), address + length - page_floor(address), argument);
}

constexpr int kPopulateRead = 22, kPopulateWrite = 23;

// Probes a real page, because gVisor accepts any advice for an empty range.
bool try_populating() {
  const char on_stack = 0;
  const auto address = reinterpret_cast<std::uint64_t>(&on_stack);
  return on_pages(SYS_madvise, address, 1, kPopulateRead) == 0 &&
         on_pages(SYS_madvise, address, 1, kPopulateWrite) == 0;
}

}  // namespace

MemoryMap::MemoryMap() : maps_(open_fd(kMapsPath, O_RDONLY)) {}

std::optional<std::vector<MappedArea>> MemoryMap::areas(AddressRange range) const {
  auto found = areas_from_queries(range);
  return found ? std::move(found) : areas_from_text(range);
}

std::optional<std::vector<MappedArea>> MemoryMap::areas_from_queries(AddressRange range) const {
  std::vector<MappedArea> found;
  std::array<char, PATH_MAX> name{};
  for (std::uint64_t address = range.begin; address < range.end; address = found.back().range.end) {
    AreaQuery query{.size = sizeof query,
                    .query_flags = kCoveringOrNext,
                    .query_address = address,
                    .name_size = name.size(),
                    .name_address = reinterpret_cast<std::uint64_t>(name.data())};
    if (ioctl(maps_.get(), kQueryRequest, &query) != 0) {
      if (errno == ENOENT) break;
      return std::nullopt;
    }
    if (query.begin >= range.end) break;
    found.push_back({.range = {query.begin, query.end},
                     .protection = protection_of((query.flags & kReadable) != 0, (query.flags & kWritable) != 0,
                                                 (query.flags & kExecutable) != 0),
                     .shared = (query.flags & kShared) != 0,
                     .file = {makedev(query.device_major, query.device_minor), query.inode},
                     .offset = query.offset,
                     .name = query.name_size == 0 ? "" : name.data()});
  }
  return found;
}

std::optional<AddressRange> MemoryMap::safe_area(std::uint64_t address, bool for_writing, FileId sealed) const {
  if (!answers_queries_.load(std::memory_order_relaxed)) return std::nullopt;
  AreaQuery query{.size = sizeof query, .query_flags = for_writing ? kWritable : kReadable, .query_address = address};
  const SavedErrno saved_errno;
  const bool is_found = syscall(SYS_ioctl, maps_.get(), kQueryRequest, &query) == 0;
  if (!is_found && errno != ENOENT) answers_queries_.store(false, std::memory_order_relaxed);
  const FileId file{makedev(query.device_major, query.device_minor), query.inode};
  if (!is_found || (query.inode != 0 && file != sealed)) return std::nullopt;
  return AddressRange{query.begin, query.end};
}

std::optional<std::vector<MappedArea>> MemoryMap::areas_from_text(AddressRange range) {
  std::vector<MappedArea> found;
  const auto take = [&](std::string_view line) {
    auto area = parse_line(line);
    if (!area) return false;  // The rest of an overlong name.
    if (area->range.begin >= range.end) return true;
    if (area->range.overlaps(range)) found.push_back(std::move(*area));
    return false;
  };
  if (!scan_lines(kMapsPath, take).has_value()) return std::nullopt;
  return found;
}

// Anonymous shared memory and memfds are on file systems that are not mounted anywhere.
bool is_written_back(FileId file) {
  if (major(file.device) != 0) return true;
  const std::string device = ' ' + std::to_string(major(file.device)) + ':' + std::to_string(minor(file.device)) + ' ';
  return find_line("/proc/thread-self/mountinfo", [&device](std::string_view line) {
    const auto has = [line](std::string_view words) { return line.find(words) != std::string_view::npos; };
    return has(device) &&
           std::ranges::none_of(std::array{" - tmpfs ", " - devtmpfs ", " - ramfs ", " - hugetlbfs "}, has);
  });
}

bool is_mapped(std::uint64_t address, std::uint64_t length) {
  return address + length >= address && on_pages(SYS_msync, address, length, MS_ASYNC) == 0;
}

bool fault_in(std::uint64_t address, std::uint64_t length, bool for_writing) {
  static const bool can_populate = try_populating();
  if (!can_populate) return is_mapped(address, length);
  return on_pages(SYS_madvise, address, length, for_writing ? kPopulateWrite : kPopulateRead) == 0;
}

}  // namespace verbena::os
