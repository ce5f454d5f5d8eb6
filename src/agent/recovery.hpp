// Tracks the processes that an earlier agent served and that have yet to report to this one, as when they are stopped.
// They count as alive for as long as they hold their slots, and their notices are kept for them.
#pragma once

#include <set>

#include "agent/member.hpp"
#include "fabric/rendezvous.hpp"

namespace verbena::agent {

class Recovery {
 public:
  // `on_slot_freed` is called when such a process is found dead.
  Recovery(const MemberTable& members, const fabric::Rendezvous& rendezvous,
           std::function<void(std::uint32_t)> on_slot_freed);
  Status open(os::EventLoop& loop);

  // The slots that were held when this agent started, and whose holders it has yet to serve.
  const std::set<std::uint32_t>& inherited_slots() const { return inherited_slots_; }
  bool is_awaited(std::uint32_t slot) const { return inherited_slots_.contains(slot) && rendezvous_.is_held(slot); }
  void stop_awaiting(std::uint32_t slot) { inherited_slots_.erase(slot); }
  bool is_alive(shm::ProcessId process) const;  // Whether it is a member, or may be the holder of an awaited slot.
  void poll_slots();                            // Looks for deaths, now and from now on.

  void keep_notice(std::uint32_t slot, const protocol::Message& notice);
  void hand_over_notices(Member& member);
  void announce_death(shm::ProcessId process);  // To the members, and to those who are awaited.

 private:
  const MemberTable& members_;
  const fabric::Rendezvous& rendezvous_;
  const std::function<void(std::uint32_t)> on_slot_freed_;
  std::set<std::uint32_t> inherited_slots_;
  std::map<std::uint32_t, std::vector<protocol::Message>> kept_notices_;  // By slot.
  std::unique_ptr<os::Timer> poll_timer_;
};

}  // namespace verbena::agent
