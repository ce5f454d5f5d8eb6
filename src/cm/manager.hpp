// Connects the CM's state machine to its process: the lock, the clock, QP1 and the agent. Both the RDMA CM and the
// public InfiniBand CM are consumers of it.
#pragma once

#include "base/lock_rank.hpp"
#include "cm/machine.hpp"
#include "cm/reservation.hpp"

namespace verbena::cm {

class LockedManager;

// Whoever an id belongs to. Called with the manager's lock held, mostly on the service thread, so it must not block.
class Consumer {
 public:
  // A listener is told of a request, and must adopt or destroy the id that has been made for it.
  virtual void on_queued_event(LockedManager& locked, const QueuedEvent& queued) = 0;
  virtual void on_addresses_changed(LockedManager&) {}
  virtual void on_outages_changed(LockedManager&) {}  // May destroy its own id.

 protected:
  ~Consumer() = default;
};

class VERBENA_CM_PRIVATE Manager final : fabric::ManagementPort::Client {
 public:
  static Result<Manager*> of(ibv_context* context);

  static void forget();  // For when its port has been destroyed. The next of() makes another.

  bool is_inherited() const;     // Through fork.
  Result<LockedManager> lock();  // EBADF if it is inherited.

  const Adapter& adapter() const { return machine_.adapter(); }
  fabric::ManagementPort& port() { return port_; }

 private:
  friend class LockedManager;

  Manager(fabric::ManagementPort& port, const Adapter& adapter);

  void on_datagram(const fabric::ManagementDatagram& datagram) override;
  void on_deadline() override;
  void on_addresses_changed() override;
  void on_outages_changed() override;

  void deliver_events(LockedManager& locked);
  void send_outputs();
  void set_teardown_message(std::uint32_t communication_id, const Datagram& datagram);
  void clear_teardown_message(std::uint32_t communication_id);
  void update_deadline();

  fabric::ManagementPort& port_;
  Mutex<LockRank::cm_manager> mutex_;
  Machine machine_;
  std::unordered_map<Handle, Consumer*> consumers_;
  std::unordered_map<std::uint32_t, std::uint32_t> teardown_indexes_;  // By communication id.
  std::vector<std::uint32_t> free_teardown_indexes_;
  std::optional<Instant> port_deadline_;
};

// NOLINTBEGIN(clang-analyzer-core.*): the analyzer loses a LockedManager that has passed through a Result's variant.

// Holds the manager's lock, which consumers use for their own state too. Its destructor delivers the machine's events
// and sends its datagrams. Call no verb meanwhile: a verb may wait for the service thread, which may be waiting for
// this lock.
class VERBENA_CM_PRIVATE LockedManager {
 public:
  explicit LockedManager(Manager& manager);
  LockedManager(LockedManager&&) = default;
  ~LockedManager();

  Machine& machine() { return manager_.machine_; }

  Handle create(Consumer& consumer);
  void adopt(Handle id, Consumer& consumer);
  void destroy(Handle id);
  Status send(Handle id, const ib_cm::Message& message) { return machine().send(id, message, os::Clock::now()); }

  // Both have the agent send the requests that `listener` describes to this process, for as long as the result is held.
  Result<Reservation> listen(Handle id, const fabric::ManagementPort::Listener& listener, Machine::Filter filter);
  Result<Reservation> send_peer_to_peer(Handle id, const ib_cm::Req& req,
                                        const fabric::ManagementPort::Listener& listener, Machine::Filter filter);

  // Delivers the outputs, and lets go of the lock until `changed` is notified or the time has come. Callers check their
  // condition again.
  void wait(ConditionVariable& changed, Instant until);

 private:
  void flush() noexcept;

  Manager& manager_;
  std::unique_lock<decltype(Manager::mutex_)> lock_;
};

}  // namespace verbena::cm

// NOLINTEND(clang-analyzer-core.*)

// Holds a Result<LockedManager> to the end of the scope, or returns its error from the calling function.
#define VERBENA_TRY_HOLD(expression) \
  const auto held_ = (expression);   \
  VERBENA_TRY(held_)
