// The device's one port: its MTU and outages, and the asynchronous events that announce their changes. Thread-safe.
#pragma once

#include <atomic>
#include <map>

#include "base/lock_rank.hpp"
#include "device/async_events.hpp"
#include "fabric/session.hpp"

namespace verbena::device {

class Port {
 public:
  explicit Port(fabric::Session& session)
      : link_layer_(session.settings().link_layer), mtu_(session.addresses().port_mtu()), session_(session) {}

  config::LinkLayer link_layer() const { return link_layer_; }
  std::uint32_t mtu() const { return mtu_.load(std::memory_order_relaxed); }
  shm::Outages outages() const { return session_.presence().outages.load(); }

  void add_listener(AsyncEvents& events, std::uint32_t adapter);
  void remove_listener(AsyncEvents& events);

  // The next three run on the service thread.
  void update_mtu() { mtu_.store(session_.addresses().port_mtu()); }
  void announce_gid_change();
  void announce_outages(shm::Outages now);

 private:
  config::LinkLayer link_layer_;
  std::atomic<std::uint32_t> mtu_;
  fabric::Session& session_;
  Mutex<LockRank::port> mutex_;
  std::map<AsyncEvents*, std::uint32_t> listeners_;  // Each with its device's index.
  shm::Outages announced_ = outages();
};

}  // namespace verbena::device
