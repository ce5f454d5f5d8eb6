#include "agent/member.hpp"

namespace verbena::agent {
namespace {

// Enough for all teardown messages of one process. Datagrams beyond it are lost as on a congested wire, and sent again.
constexpr std::size_t kMaxQueuedDatagrams = 2 * shm::Outbox::kMaxTeardownMessages;

}  // namespace

Result<std::unique_ptr<Member>> Member::create(shm::ProcessId id, os::Fd process_file, os::Fd event_socket,
                                               os::EventLoop& loop) {
  if (!os::is_shared_file(process_file.get(), shm::kProcessFileSize)) return Error{EINVAL, "no process file came"};
  VERBENA_TRY_LET(presence, os::Mapping::shared(process_file.get(), shm::kPresenceOffset, sizeof(shm::Presence)));
  std::unique_ptr<Member> member{new Member{id, loop}};
  member->process_file_ = std::move(process_file);
  member->presence_ = std::move(presence);
  member->events_ = fabric::Channel{std::move(event_socket)};
  member->events_.enlarge_buffer();
  return member;
}

Member::~Member() {
  if (is_active_) loop_.unwatch(events_.fd());
}

bool Member::has_died() const {
  if (presence().life != 0) return !presence().is_alive();
  return is_ready && events_.has_hung_up();  // Its service thread does not hold the word, or not yet.
}

Status Member::activate(os::EventLoop::Handler on_ready) {
  VERBENA_TRY(loop_.watch(events_.fd(), std::move(on_ready)));
  is_active_ = true;
  flush();
  return {};
}

void Member::notify(const protocol::Message& notice) {
  if (queued_.size() >= kMaxQueuedDatagrams && std::holds_alternative<ManagementDatagram>(notice)) return;
  queued_.push_back(notice);
  if (!awaits_room_) flush();
}

bool Member::offer(const protocol::Message& notice, std::span<const std::byte> tail) {
  return queued_.empty() && events_.send(notice, fabric::Channel::Wait::no, -1, tail);
}

void Member::flush() {
  if (!is_active_) return;
  while (!queued_.empty() && events_.send(queued_.front(), fabric::Channel::Wait::no)) queued_.pop_front();
  const bool awaits_room = !queued_.empty();
  if (awaits_room != awaits_room_ && loop_.watch_for_writing(events_.fd(), awaits_room)) awaits_room_ = awaits_room;
}

Member* MemberTable::holder_of(std::uint32_t slot) const {
  const auto found = by_slot.find(slot);
  return found == by_slot.end() ? nullptr : found->second.get();
}

Member* MemberTable::find(shm::ProcessId id) const {
  Member* holder = holder_of(id.slot());
  return holder != nullptr && holder->id() == id ? holder : nullptr;
}

void MemberTable::broadcast(const protocol::Message& notice) const {
  for (const auto& [slot, member] : by_slot) member->notify(notice);
}

}  // namespace verbena::agent
