#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "fabric/address_table.hpp"
#include "fabric/channel.hpp"
#include "fabric/outbox.hpp"
#include "fabric/replay_state.hpp"
#include "os/event_loop.hpp"

namespace verbena::fabric {

// The process's copy of the agent's GID table.
class MirroredAddresses final : public AddressTable {
 public:
  explicit MirroredAddresses(std::uint32_t max_mtu) : max_mtu_(max_mtu) {}

  std::optional<GidEntry> entry(std::uint32_t index) const override { return get().entry(index); }
  std::optional<std::uint32_t> index_of(const IpAddress& address) const override { return get().index_of(address); }
  bool owns(const IpAddress& address) const override { return index_of(address).has_value(); }
  std::uint32_t port_mtu() const override { return port_mtu_.load(std::memory_order_relaxed); }

  GidTable get() const {
    const std::scoped_lock lock{mutex_};
    return table_;
  }
  // Returns whether an entry changed.
  bool set(const GidTable& table) {
    const std::scoped_lock lock{mutex_};
    port_mtu_ = std::min(table.port_mtu(), max_mtu_);
    return !std::exchange(table_, table).has_entries_of(table);
  }

 private:
  mutable std::mutex mutex_;
  GidTable table_;
  std::uint32_t max_mtu_;
  std::atomic<std::uint32_t> port_mtu_ = kMaxPortMtu;
};

// A process's connection to its agent. When the agent dies, the link starts another and tells it all that the process
// holds. Thread-safe.
class AgentLink {
 public:
  // Called on the event loop, with no lock of the link held.
  class Listener : public Session::Observer {
   public:
    virtual void on_datagram(const ManagementDatagram& datagram) = 0;
    virtual void on_stray(const wire::Envelope& envelope, std::span<const std::byte> packet) = 0;

   protected:
    ~Listener() = default;
  };

  struct Member {
    std::string fabric_key;
    std::vector<std::string> agent_command;
    shm::ProcessId process;
    int process_file = -1;
    std::uint32_t max_mtu = kMaxPortMtu;
  };

  struct Reply : protocol::Answer {
    os::Fd file;
  };

  static Result<std::unique_ptr<AgentLink>> open(Member member, os::EventLoop& loop, Listener& listener);

  // Fails only if no agent answers: a refusal is in the Reply.
  Result<Reply> request(const protocol::Message& request, os::Fd file = {});
  Result<std::vector<std::uint32_t>> list_group(const GroupName& group);  // As it was at one moment.

  // Makes sure that the listener hears of this process's death, even if no agent runs at the time.
  void watch_peer(shm::ProcessId process);

  void send(const ManagementDatagram& datagram);                                       // Never waits.
  bool send(const protocol::Forwarded& forwarded, std::span<const std::byte> packet);  // False if there is no room.
  Status refresh_addresses();  // Only before the service thread runs, for it tells nobody.

  Outbox& outbox() { return *outbox_; }
  const MirroredAddresses& addresses() const { return addresses_; }
  void after_fork_in_child();

 private:
  AgentLink(Member member, os::EventLoop& loop, Listener& listener);
  Status open_outbox();

  // With control_mutex_ held.
  Result<ReceivedMessage> exchange(const protocol::Message& request, int file);
  Status connect();
  Status register_with(Channel agent);
  Status reconnect();

  // With events_mutex_ held.
  void flush_outbox();
  Result<ReceivedMessage> next_notice();

  void on_events_ready();
  void dispatch(const ReceivedMessage& received);
  void restore_connection();

  const Member member_;
  os::EventLoop& loop_;
  Listener& listener_;
  MirroredAddresses addresses_{member_.max_mtu};
  std::unique_ptr<os::Timer> retry_timer_;
  std::array<char, 512> drop_report_{};  // At one address, by which report() knows a repeat.

  std::mutex control_mutex_;  // Taken before events_mutex_, and held while waiting for the agent.
  Channel control_;
  ReplayState replay_;

  std::mutex events_mutex_;
  Channel events_;
  std::deque<ReceivedMessage> unread_;  // From an agent that has died.
  std::optional<Outbox> outbox_;        // Empty only within open().
  bool awaits_room_ = false;
};

}  // namespace verbena::fabric
