// Ownership of a port or a service id that the agent has reserved for this process.
#pragma once

#include "fabric/management_port.hpp"

namespace verbena::cm {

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
  void after_fork_in_child() { port_ = nullptr; }  // It stays the parent's.

 private:
  fabric::ManagementPort* port_ = nullptr;
  std::uint64_t handle_ = 0;
};

}  // namespace verbena::cm
