#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "device/backlog.hpp"
#include "device/departures.hpp"
#include "device/key_table.hpp"
#include "device/multicast_groups.hpp"
#include "device/object.hpp"
#include "device/page_watch.hpp"
#include "device/queue_heap.hpp"
#include "device/registry.hpp"
#include "device/transport.hpp"
#include "device/visit.hpp"
#include "device/watcher.hpp"
#include "device/xrc_targets.hpp"
#include "fabric/session.hpp"
#include "report/c_boundary.hpp"

namespace verbena::device {

class AsyncEvents;
class CompletionQueue;
class QueuePair;
class SharedReceiveQueue;

// The service thread has no caller to hand a failure to.
void on_service_thread(auto work) {
  const Status done = without_exceptions([&] {
    work();
    return Status{};
  });
  if (!done) report(Error{0, "the service thread left work undone"}, done.error());
}

// The device as one process has it: what all its contexts share, and the work that no call of the program does.
//
// docs/architecture.md gives the order of locks.
class Device final : fabric::Session::Observer {
 public:
  using TransportMaker = std::function<Result<std::unique_ptr<Transport>>(Device&)>;

  // The device then lasts as long as the process.
  static Result<Device*> open(const config::Settings& settings, const TransportMaker& make_transport);

  fabric::Session& session() const { return *session_; }
  config::LinkLayer link_layer() const { return link_layer_; }
  std::uint32_t port_mtu() const { return port_mtu_.load(std::memory_order_relaxed); }
  const config::Limits& limits() const { return limits_; }
  const os::NotifierClient& notifier_client() const { return notifier_client_; }
  const std::shared_ptr<shm::ProcessView>& shared_view() const { return view_; }
  shm::ProcessView& view() const { return *view_; }
  shm::Tables& tables() const { return *tables_; }
  // Where threads say that they are using this process's own memory: for their requests, and for a peer's. A thread may
  // need both and its record as its own peer at once, so they take the two slots that no process holds.
  shm::VisitorRecord& requester_visitor() const { return tables_->visitors.front(); }
  shm::VisitorRecord& responder_visitor() const { return tables_->visitors.back(); }
  const os::NotifierAddress& notifier() const { return notifier_.address(); }
  shm::ProcessId process() const { return session_->presence().id; }
  std::uint32_t slot() const { return process().slot(); }
  std::uint32_t number_of(std::uint32_t qp_or_srq_index) const { return slot() << shm::kQpIndexBits | qp_or_srq_index; }

  Transport& transport() const { return *transport_; }
  Watcher* watcher() const { return watcher_.get(); }  // Null unless VERBENA_CHECK is set.
  void set_watcher(std::unique_ptr<Watcher> watcher) { watcher_ = std::move(watcher); }  // Before there is any object.
  QueueHeap& heap() { return *heap_; }
  KeyTable& keys() { return *keys_; }
  MulticastGroups& multicast_groups() { return multicast_groups_; }
  XrcTargets& xrc_targets() { return xrc_targets_; }
  Backlog& backlog() { return backlog_; }
  const os::MemoryMap& memory_map() const { return memory_map_; }
  PageWatch& page_watch() { return page_watch_; }
  // For buffers that this process is about to use: finds where their pages are, and that the access is allowed.
  Verdict reach(const Consequence& kind, Buffers& buffers, bool for_writing) {
    const auto is_plain = [](const Buffer& buffer) { return buffer.record == nullptr || buffer.record->is_plain(); };
    if (std::ranges::all_of(buffers, is_plain)) [[likely]]
      return std::nullopt;
    if (Verdict fault = page_watch_.redirect(kind, buffers)) return fault;
    return check_pages(kind, buffers, for_writing);
  }

  [[nodiscard]] std::unique_lock<std::mutex> lock_registries() { return std::unique_lock{registries_mutex_}; }
  Registry<QueuePair>& qps() { return *qps_; }
  Registry<CompletionQueue>& cqs() { return *cqs_; }
  Registry<SharedReceiveQueue>& srqs() { return *srqs_; }
  // With the registries locked. A QP's record may be lost with its page, and the next one there must not be taken for
  // it.
  void release_qp(std::uint32_t index);
  std::uint32_t epoch_for_new_qp() const { return latest_released_epoch_ + 1; }

  std::uint32_t next_serial();
  Status count_object(ObjectKind kind);
  void uncount_object(ObjectKind kind);

  // Counts registered memory against the limit. `from` is what was counted for the same region before.
  Status relock_memory(std::uint64_t from, std::uint64_t to);

  // Counts a posted request, and says whether it is the one that --fault fails.
  bool is_next_request_doomed() { return ++requests_posted_ == session_->settings().failed_request->number; }
  Fault doom() const;

  shm::Outages outages() const { return session_->presence().outages.load(); }
  void add_port_listener(AsyncEvents& events, std::uint32_t adapter);
  void remove_port_listener(AsyncEvents& events);

  // Does what peers have asked for and retries waiting work, unless another thread is at it.
  void make_progress() {
    if (tables_->attention.load(std::memory_order_relaxed) != 0 || backlog_.has_work()) [[unlikely]]
      attend(Patience::none);
  }
  // Like make_progress, but waits for the lock.
  void resume_waiting_work() { attend(Patience::wait_for_lock); }
  // Wakes the QP that has left its number in `waiter` (Link::ask_to_be_woken). With no lock of a queue.
  void wake(std::atomic<std::uint32_t>& waiter) {
    if (waiter.load(std::memory_order_relaxed) != 0) [[unlikely]]
      wake_qp(waiter.exchange(0));
  }
  // While packets come and go, polls look for them.
  bool is_wire_busy() const { return is_wire_busy_.load(std::memory_order_relaxed); }
  void set_wire_busy(bool is_busy) { is_wire_busy_.store(is_busy); }
  // See CompletionQueue::look_for_oversight. The timer runs only while CQs are armed with completions in them.
  static constexpr std::chrono::milliseconds kBetweenLooksForOversights{10};
  void look_for_oversight_soon(std::uint32_t cq);
  // Returns once all that had arrived is in its receive buffers.
  void settle_arrivals();

  // True in a forked child, where this is the parent's device.
  bool is_inherited() const { return is_inherited_; }
  Status check_usable() const;
  void before_exit();
  // Frees what the device holds, and to peers the process is then dead. It needs the service thread to have been
  // stopped, and every context closed.
  void leave_fabric();
  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child();

 private:
  enum class Patience : bool { none, wait_for_lock };

  Device(std::unique_ptr<fabric::Session> session, os::NotifierClient notifier_client, os::Notifier notifier);
  Status set_up(const TransportMaker& make_transport);

  void attend(Patience patience);
  void attend_to_queues(std::size_t most_parked = shm::kMaxQp);
  [[gnu::noinline]] void wake_qp(std::uint32_t number);
  void on_notified();
  void on_tick();
  void look_for_oversights();
  void on_process_death(shm::ProcessId process) override;
  void clean_up_after(shm::ProcessId process);
  void on_addresses_changed() override;
  void on_outages_changed() override;

  bool is_inherited_ = false;
  std::atomic<bool> is_wire_busy_{false};
  config::LinkLayer link_layer_;
  std::atomic<std::uint32_t> port_mtu_;
  shm::Tables* tables_ = nullptr;
  std::unique_ptr<fabric::Session> session_;
  config::Limits limits_;
  Consequence doom_{};
  os::NotifierClient notifier_client_;
  os::Notifier notifier_;
  std::shared_ptr<shm::ProcessView> view_;
  os::MemoryMap memory_map_;
  PageWatch page_watch_{memory_map_};
  std::optional<QueueHeap> heap_;
  std::optional<KeyTable> keys_;
  MulticastGroups multicast_groups_;
  XrcTargets xrc_targets_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Watcher> watcher_;

  std::mutex registries_mutex_;
  std::optional<Registry<QueuePair>> qps_;
  std::optional<Registry<CompletionQueue>> cqs_;
  std::optional<Registry<SharedReceiveQueue>> srqs_;
  std::map<AsyncEvents*, std::uint32_t> port_listeners_;  // And their adapters.
  shm::Outages announced_outages_;
  std::uint32_t latest_released_epoch_ = 0;
  Backlog backlog_;
  Departures departures_;
  AtomicSet<shm::kMaxCq> overlooked_cqs_{};
  std::unique_ptr<os::Timer> oversight_timer_;
  std::atomic<bool> is_oversight_timer_set_{false};

  std::atomic<std::uint32_t> last_serial_{0};
  std::atomic<std::uint64_t> locked_memory_{0};
  std::atomic<std::uint64_t> requests_posted_{0};
  std::array<std::atomic<std::uint32_t>, kObjectKinds> object_counts_{};
};

}  // namespace verbena::device
