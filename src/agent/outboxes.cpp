#include "agent/outboxes.hpp"

#include <algorithm>

#include "os/memory_map.hpp"

namespace verbena::agent {

using fabric::Outbox;

bool Outboxes::adopt(os::Fd file) {
  const auto is_same = [id = os::FileId::of(file.get())](const os::Fd& known) {
    return os::FileId::of(known.get()) == id;
  };
  if (!Outbox::is_file(file.get()) || std::ranges::any_of(files_, is_same)) return false;
  files_.push_back(std::move(file));
  return true;
}

Result<int> Outboxes::grant(shm::ProcessId process) {
  if (files_.empty()) {
    VERBENA_TRY_LET(file, Outbox::create_file());
    files_.push_back(std::move(file));
  }
  VERBENA_TRY(Outbox::assign(files_[0].get(), process));
  return files_[0].get();
}

std::vector<Outboxes::Remains> Outboxes::take_remains(std::uint32_t slot,
                                                      const std::function<bool(shm::ProcessId)>& is_wanted) {
  std::vector<Remains> remains;
  for (const os::Fd& file : files_) {
    const shm::ProcessId owner = Outbox::owner(file.get(), slot);
    if (owner == shm::ProcessId{} || !is_wanted(owner)) continue;
    remains.push_back({owner, Outbox::take_queue(file.get(), slot), Outbox::teardown_messages(file.get(), slot)});
  }
  return remains;
}

void Outboxes::erase(shm::ProcessId owner) {
  for (const os::Fd& file : files_) {
    if (Outbox::owner(file.get(), owner.slot()) == owner) Outbox::erase(file.get(), owner.slot());
  }
}

}  // namespace verbena::agent
