#pragma once

#include <cstdint>
#include <functional>

#include "base/result.hpp"
#include "fabric/management_port.hpp"
#include "os/mapping.hpp"

namespace verbena::fabric {

// The datagrams that a process has yet to send: a queue of those that found the agent's socket full, and its
// farewells. Both lie in the process file and are whole after every store, so the agent can send them after a kill.
class Outbox {
 public:
  static Result<Outbox> map(int process_file);

  // One caller at a time. A datagram that finds the queue full is lost.
  void push(const ManagementDatagram& datagram);
  const ManagementDatagram* front() const;  // Null if the queue is empty.
  void pop();

  // One caller at a time for each index.
  void set_farewell(std::uint32_t index, const ManagementDatagram& datagram);
  void clear_farewell(std::uint32_t index);

  // For the agent: the queue and then the farewells of a dead process.
  static void read_remains(int process_file, const std::function<void(const ManagementDatagram&)>& each);

 private:
  struct Layout;
  explicit Outbox(os::Mapping mapping) : mapping_(std::move(mapping)) {}
  Layout& layout() const { return *mapping_.as<Layout>(); }

  os::Mapping mapping_;
};

}  // namespace verbena::fabric
