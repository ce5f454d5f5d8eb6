#pragma once

#include <cstdint>
#include <vector>

#include "base/result.hpp"
#include "fabric/management_port.hpp"
#include "os/mapping.hpp"

namespace verbena::fabric {

// The datagrams that a process has yet to send: a queue of those that found the agent's socket full, and its
// farewells. Both are whole after every store, so an agent can send them after a kill. A fabric has one sparse file
// with an outbox for each slot.
class Outbox {
 public:
  static Result<Outbox> map(int file, std::uint32_t slot);

  // One caller at a time. A datagram that finds the queue full is lost.
  void push(const ManagementDatagram& datagram);
  const ManagementDatagram* front() const;  // Null if the queue is empty.
  void pop();

  // One caller at a time for each index.
  void set_farewell(std::uint32_t index, const ManagementDatagram& datagram);
  void clear_farewell(std::uint32_t index);

  // The rest is for the agent.
  static Result<os::Fd> create_file();
  static bool is_file(int file);
  static Status assign(int file, shm::ProcessId process);  // Leaves it as it is if it is that process's already.
  static shm::ProcessId owner(int file, std::uint32_t slot);
  static std::vector<ManagementDatagram> take_queue(int file, std::uint32_t slot);
  static std::vector<ManagementDatagram> teardown_messages(int file, std::uint32_t slot);
  static void erase(int file, std::uint32_t slot);

 private:
  struct Layout;
  explicit Outbox(os::Mapping mapping) : mapping_(std::move(mapping)) {}
  Layout& layout() const { return *mapping_.as<Layout>(); }

  os::Mapping mapping_;
};

}  // namespace verbena::fabric
