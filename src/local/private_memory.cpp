#include "local/private_memory.hpp"

#include "report/c_boundary.hpp"

namespace verbena::local {
namespace {

// The memory file is quicker to start, but copies each byte twice.
constexpr std::uint32_t kMostByMemoryFile = 4096;

constexpr auto kBetweenFetches = std::chrono::seconds{1};

}  // namespace

PrivateMemory::PrivateMemory(const device::OwnProcess& self, os::MemoryFiles& files, const shm::Presence& peer,
                             const shm::LocalTables& tables)
    : self_(self),
      files_(files),
      peer_(peer),
      tables_(tables),
      cross_memory_(peer.pid, peer.pid_namespace == self.session().presence().pid_namespace,
                    tables.guard_address.load()) {}

PrivateMemory::Outcome PrivateMemory::copy(bool reads, const device::Buffer& there, std::byte* here,
                                           bool ends_message) {
  if (there.record->has_unmapped_pages()) return Outcome::needs_owner;
  const auto by_file = [&] {
    os::MemoryFile* file = there.record->may_fault() ? nullptr : memory_file();  // It would ignore the protection.
    return file != nullptr && file->copy(reads, there.address, here, there.length, ends_message);
  };
  const bool is_small = there.length <= kMostByMemoryFile;
  if (is_small && by_file()) return Outcome::by_memory_file;
  if (cross_memory_.is_allowed()) {
    switch (cross_memory_.copy(reads, there.address, here, there.length, ends_message)) {
      case os::CrossMemory::Outcome::done: return Outcome::by_cross_memory;
      case os::CrossMemory::Outcome::unmapped: return Outcome::unmapped;
      case os::CrossMemory::Outcome::forbidden: break;
    }
  }
  return !is_small && by_file() ? Outcome::by_memory_file : Outcome::needs_owner;
}

os::MemoryFile* PrivateMemory::memory_file() {
  os::MemoryFile* file = file_.load(std::memory_order_acquire);
  if (!tables_.shares_memory_file.load()) [[unlikely]] {
    if (file != nullptr) file->close();
    return nullptr;
  }
  if (file == nullptr) [[unlikely]]
    return fetch_memory_file();
  return file->is_open() ? file : nullptr;
}

// One thread tries at a time. The others go by another way meanwhile.
os::MemoryFile* PrivateMemory::fetch_memory_file() {
  os::Instant due = next_fetch_.load();
  if (os::coarse_now() < due || !next_fetch_.compare_exchange_strong(due, os::Instant::max())) return nullptr;
  std::ignore = without_exceptions([this]() -> Status {
    Permit spare = os::take_spare_descriptor();
    if (!spare || !files_.may_hold_files()) return {};
    VERBENA_TRY_LET(file, self_.session().open_shared_file(peer_.id, shm::kMemoryFileNumber));
    file_owner_ = files_.adopt(std::move(file), std::move(spare));
    return {};
  });
  os::MemoryFile* file = file_owner_.get();
  file != nullptr ? file_.store(file) : next_fetch_.store(os::coarse_now() + kBetweenFetches);
  return file;
}

}  // namespace verbena::local
