#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "fabric/channel.hpp"
#include "os/event_loop.hpp"
#include "os/mapping.hpp"

namespace verbena::agent {

// A process of the fabric, as the agent knows it: its files and its event socket.
class Member {
 public:
  static Result<std::unique_ptr<Member>> create(shm::ProcessId id, os::Fd process_file, os::Fd event_socket,
                                                os::EventLoop& loop);
  ~Member();
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

  shm::ProcessId id() const { return id_; }
  shm::Presence& presence() const { return *presence_.as<shm::Presence>(); }
  int process_file() const { return process_file_.get(); }
  const fabric::Channel& events() const { return events_; }
  // True by the time that its parent can reap it, though the event loop may not have said so yet.
  bool has_died() const;

  // Starts to watch the event socket.
  Status activate(os::EventLoop::Handler on_ready);

  // Never waits: what the socket has no room for is queued, so a stopped process holds up nobody.
  void notify(const fabric::protocol::Message& notice);
  void flush();
  std::size_t backlog() const { return queued_.size(); }
  // For what may be lost: says false instead of queueing it.
  bool offer(const fabric::protocol::Message& notice, std::span<const std::byte> tail);

  bool is_ready = false;  // It has made its declarations.
  std::map<std::uint64_t, os::Fd> shared_files;
  std::vector<shm::ProcessId> watched_peers;
  std::vector<std::uint32_t> group_snapshot;  // That it is listing.

 private:
  Member(shm::ProcessId id, os::EventLoop& loop) : id_(id), loop_(loop) {}

  const shm::ProcessId id_;
  os::EventLoop& loop_;
  os::Fd process_file_;
  os::Mapping presence_;
  fabric::Channel events_;
  std::deque<fabric::protocol::Message> queued_;
  bool is_active_ = false;
  bool awaits_room_ = false;
};

}  // namespace verbena::agent
