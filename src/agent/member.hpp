// The processes of a fabric, as the agent knows them: their files, and the event channel to each.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "agent/protocol.hpp"
#include "base/immovable.hpp"
#include "fabric/channel.hpp"
#include "os/event_loop.hpp"
#include "os/mapping.hpp"

namespace verbena::agent {

struct Response {
  static Response of(int error, std::uint32_t value = 0) { return {protocol::Answer{error, value}}; }

  protocol::Message message = protocol::Answer{};
  int file = -1;
};

class Member : Immovable {
 public:
  static Result<std::unique_ptr<Member>> create(shm::ProcessId id, os::Fd process_file, os::Fd event_socket,
                                                os::EventLoop& loop);
  ~Member();

  shm::ProcessId id() const { return id_; }
  shm::Presence& presence() const { return *presence_.as<shm::Presence>(); }
  std::uint64_t network() const { return presence().network_namespace; }
  int process_file() const { return process_file_.get(); }
  const fabric::Channel& events() const { return events_; }
  // True by the time that its parent can reap it, even if the event loop has yet to report that.
  bool has_died() const;

  // Starts to watch the event channel, and to send on it.
  Status activate(os::EventLoop::Handler on_ready);
  bool is_active() const { return is_active_; }

  // Never waits: what the channel has no room for is queued, so a stopped process holds up nobody.
  void notify(const protocol::Message& notice);
  void flush();
  std::size_t backlog() const { return queued_.size(); }
  // For a notice that may be lost: returns false instead of queueing it.
  bool offer(const protocol::Message& notice, std::span<const std::byte> tail);

  bool is_ready = false;  // It has finished its replay.
  std::map<std::uint64_t, os::Fd> shared_files;
  std::vector<shm::ProcessId> watched_peers;
  std::vector<std::uint32_t> group_snapshot;  // The members of the group that it is listing.

 private:
  Member(shm::ProcessId id, os::EventLoop& loop) : id_(id), loop_(loop) {}

  const shm::ProcessId id_;
  os::EventLoop& loop_;
  os::Fd process_file_;
  os::Mapping presence_;
  fabric::Channel events_;
  std::deque<protocol::Message> queued_;
  bool is_active_ = false;
  bool awaits_room_ = false;
};

struct MemberTable {
  Member* holder_of(std::uint32_t slot) const;  // Null if there is none.
  Member* find(shm::ProcessId id) const;
  void broadcast(const protocol::Message& notice) const;

  std::map<std::uint32_t, std::unique_ptr<Member>> by_slot;
};

}  // namespace verbena::agent
