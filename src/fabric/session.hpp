#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/result.hpp"
#include "config/settings.hpp"
#include "fabric/address_table.hpp"
#include "fabric/management_port.hpp"
#include "fabric/udp_port.hpp"
#include "os/event_loop.hpp"
#include "os/fd.hpp"
#include "shm/process_file.hpp"

namespace verbena::fabric {

// A fabric-wide set that processes enter and leave. A process that dies leaves all of them.
struct GroupName {
  enum class Kind : std::uint8_t { multicast, xrc_domain };
  Kind kind = Kind::multicast;
  std::array<std::uint8_t, 16> key{};

  auto operator<=>(const GroupName&) const = default;
};

enum class GroupMust : std::uint8_t { nothing, exist, not_exist };

// A process's membership of its fabric: its slot, its process file, its service thread and its link to the agent.
// Every method may be called from any thread, the service thread too, and none is a cancellation point. Those that
// ask the agent wait for its answer and start a new agent if need be. A session is never destroyed once started.
class Session {
 public:
  // Called on the service thread.
  class Observer {
   public:
    virtual void on_process_death(shm::ProcessId process) = 0;  // Of any other process of the fabric.
    virtual void on_addresses_changed() = 0;
    virtual void on_outages_changed() {}  // See Presence::outages.

   protected:
    ~Observer() = default;
  };

  // Takes a slot, makes the process file and registers with the agent.
  static Result<std::unique_ptr<Session>> join(const config::Settings& settings);
  virtual ~Session() = default;

  // Starts the service thread, which blocks all signals and runs loop(). Returns once it holds Presence::life.
  virtual Status start(Observer& observer) = 0;
  virtual void stop() = 0;  // Returns once that thread has ended.
  // In a forked child: closes the parent's descriptors without taking a lock. The session is of no further use.
  virtual void after_fork_in_child() = 0;

  virtual const config::Settings& settings() const = 0;
  virtual shm::Presence& presence() = 0;
  virtual int process_file() const = 0;
  virtual os::EventLoop& loop() = 0;
  virtual const AddressTable& addresses() const = 0;
  virtual ManagementPort& management_port() = 0;
  virtual UdpPort* udp_port() = 0;  // Null in a host-only fabric.

  // The process file of whoever holds `slot`, also if it is stopped. ESRCH if nobody does. EAGAIN if its holder
  // has been stopped since the agent was replaced, and so has not handed the file over again.
  virtual Result<os::Fd> open_process_file(std::uint32_t slot) = 0;

  // Lends a file that this process has mapped, so that peers can map it too. `number` is the caller's name for it.
  virtual Status share_file(std::uint64_t number, os::Fd file) = 0;
  virtual void unshare_file(std::uint64_t number) = 0;
  // ENOENT if it is gone, EAGAIN as above.
  virtual Result<os::Fd> open_shared_file(shm::ProcessId owner, std::uint64_t number) = 0;

  // A process may be in a group under several member numbers. ENOENT or EEXIST if `must` does not hold.
  virtual Status enter_group(const GroupName& group, std::uint32_t member, GroupMust must) = 0;
  virtual void leave_group(const GroupName& group, std::uint32_t member) = 0;
  virtual Result<std::vector<std::uint32_t>> group_members(const GroupName& group) = 0;
};

}  // namespace verbena::fabric
