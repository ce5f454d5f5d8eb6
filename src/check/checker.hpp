#pragma once

#include <mutex>

#include "check/guards.hpp"
#include "check/leaks.hpp"
#include "check/queue.hpp"
#include "device/watcher.hpp"

namespace verbena::check {

// checker.cpp follows objects and keys, and checker_requests.cpp requests. One lock covers all, and comes after the
// device's.
class Checker final : public device::Watcher {
 public:
  Checker(device::Device& device, std::uint64_t seed) : regions_(device), seeds_(seed) {}

  void on_made(device::Object& object) override;
  void on_destroyed(const device::Object& object) override;
  void on_closing(const device::Context& context) override;
  void before_exit() override;
  void warn(const Error& subject, const Error& reason) override;
  void on_registered(const device::MemoryRegion& region) override;
  void on_revoked(const device::MemoryRegion& region) override;
  bool check_remote_use(std::uint32_t rkey, os::AddressRange memory) override;
  void on_stale_rkey(std::uint32_t qp_number, std::uint32_t rkey) override;
  void on_reset(const device::QueuePair& qp, bool had_failed) override;

  void before_inlining(os::AddressRange data) override;
  void on_send_posted(const device::WorkQueue& queue, const device::SendRequest& request) override;
  device::Verdict before_attempt(const device::WorkQueue& queue, std::uint32_t in_flight) override;
  void on_not_ready(const device::WorkQueue& queue, std::uint8_t rnr_timer) override;
  void on_send_finished(const device::WorkQueue& queue, bool succeeded) override;
  const ibv_recv_wr& on_receive_posted(const device::WorkQueue& queue, const ibv_recv_wr& wr,
                                       std::uint32_t mark) override;
  void on_polled(device::Completion& entry) override;
  void on_purged(const device::Completion& entry) override;

 private:
  void add_queue(const device::WorkQueue& key, Queue queue);
  void add_qp(const device::QueuePair& qp);
  void remove_qp(const device::QueuePair& qp);
  void remove_address_handle(std::uint32_t serial);
  void clear(Queue& queue, bool is_live);

  void admit(Request& request);
  bool give_shadow(Request& receive);
  bool may_know_of_end(const Request& request) const;
  void inspect(Request& request);
  void accuse(Request& request, const char* what, const Error& reason);
  void retire(Queue& queue, std::uint32_t mark);

  std::mutex mutex_;
  Findings findings_;
  Leaks leaks_;
  Regions regions_;
  Guards guards_{regions_};
  std::map<const ibv_cq*, CqDemand> cqs_;
  std::unordered_map<const device::WorkQueue*, Queue> queues_;
  std::unordered_map<std::uint32_t, Queue*> send_queues_;   // By QP number.
  std::set<std::pair<std::uint32_t, Request*>> datagrams_;  // By the serials of their address handles.
  std::mt19937_64 seeds_;
  std::uint64_t news_ = 0;  // Counts what peers have told the program, by messages or through its memory.
};

}  // namespace verbena::check
