#pragma once

#include <cstdint>
#include <utility>

#include "fabric/management_port.hpp"

namespace verbena::cm {

// Owns a port or a service id that the agent has allotted.
class Reservation {
 public:
  Reservation() = default;
  Reservation(fabric::ManagementPort& port, std::uint64_t handle) : port_(&port), handle_(handle) {}
  Reservation(Reservation&& other) noexcept : port_(std::exchange(other.port_, nullptr)), handle_(other.handle_) {}
  Reservation& operator=(Reservation&& other) noexcept {
    std::swap(port_, other.port_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Reservation() {
    if (port_ != nullptr) port_->release(handle_);
  }

  explicit operator bool() const { return port_ != nullptr; }
  std::uint64_t handle() const { return handle_; }
  void after_fork_in_child() { port_ = nullptr; }  // In a forked child: the lease is the parent's.

 private:
  fabric::ManagementPort* port_ = nullptr;
  std::uint64_t handle_ = 0;
};

}  // namespace verbena::cm
