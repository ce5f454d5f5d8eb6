#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "fabric/gid_table.hpp"
#include "fabric/management_port.hpp"
#include "fabric/session.hpp"
#include "shm/process_file.hpp"
#include "shm/wire_counters.hpp"
#include "wire/icrc.hpp"

// What a process and its agent say to each other, over two sockets.
//
// The control socket carries requests, each answered before the next: Hello, Join, the process's declarations (which
// get no answer and are never refused), Ready, and then any request. The event socket comes with the answer to Join. It
// carries datagrams both ways and the agent's notices, and its end is the end of the process.
namespace verbena::fabric::protocol {

// Covers these messages and the layout of the process file.
inline constexpr std::uint32_t kVersion = 5;

// The first message of both sides. It keeps its place and layout in every version.
struct Hello {
  std::uint32_t version = kVersion;
};

// The answer to a request that has none of its own.
struct Answer {
  std::int32_t error = 0;   // An errno value.
  std::uint32_t value = 0;  // The port of a Bind; or the pid of the process that stands in the way.
};

struct Join {  // With the process file.
  shm::ProcessId process;
};
struct Ready {
  std::uint32_t reserved = 0;
};

struct QueryAddresses {  // Allowed before Join. Answered with the GidTable, which is also a notice and a declaration.
  std::uint32_t reserved = 0;
};

// Answered with the file of the fabric's outboxes, in which the process then has one. With that file, a declaration.
struct OpenOutbox {
  std::uint32_t reserved = 0;
};
struct OpenProcessFile {
  std::uint32_t slot = 0;
};
struct ShareFile {  // With the file.
  std::uint64_t number = 0;
};
struct UnshareFile {
  std::uint64_t number = 0;
};
struct OpenSharedFile {
  shm::ProcessId owner;
  std::uint64_t number = 0;
};

struct Membership {
  GroupName group;
  GroupMust must = GroupMust::nothing;
  std::uint16_t reserved = 0;
  std::uint32_t member = 0;
};
struct EnterGroup : Membership {};
struct LeaveGroup : Membership {};
// Answered with Members. A request from position 0 takes a snapshot, and the others go on in it.
struct ListGroup {
  GroupName group;
  std::array<std::uint8_t, 3> reserved{};
  std::uint32_t position = 0;
};
struct Members {
  static constexpr std::uint32_t kNoSnapshot = ~0U;  // As the total: an earlier agent took it.

  std::uint32_t total = 0;
  std::uint32_t count = 0;
  std::array<std::uint32_t, 127> members{};
};

struct Bind {
  std::uint64_t handle = 0;
  IpAddress address;
  std::uint16_t port_space = 0;
  std::uint16_t port = 0;
  std::uint16_t ipv6_only = 0;
  std::uint16_t reuse_address = 0;
};
struct Listen {
  static constexpr std::uint32_t kMaxPrivateData = 216;  // Of a SIDR_REQ.

  std::uint64_t handle = 0;
  std::uint64_t service_id = 0;
  std::uint64_t binding = 0;  // A handle, or zero.
  std::uint32_t compare_offset = 0;
  std::uint32_t compare_length = 0;
  std::array<std::uint8_t, kMaxPrivateData> compare{};

  bool is_in_range() const { return std::uint64_t{compare_offset} + compare_length <= kMaxPrivateData; }
};
struct Release {
  std::uint64_t handle = 0;
};

// Answered with the descriptor that keeps the fabric's sockets open, which is also a declaration. After an error the
// value is the index of the address at fault.
struct ShareUdpPort {
  static constexpr std::uint32_t kMaxProcesses = 511;

  std::uint32_t reserved = 0;
};
struct OpenUdpSocket {
  std::uint32_t address = 0;  // Its index in GidTable::addresses().
};
struct Forwarded {  // Both ways on the event socket, followed by the packet.
  std::uint32_t slot = 0;
  IpAddress source;
  IpAddress destination;
  std::uint16_t source_port = 0;
  std::uint16_t destination_port = 0;
  std::uint32_t flow_label = 0;
  std::uint16_t traffic_class = 0;
  std::uint16_t hop_limit = 0;

  static Forwarded of(std::uint32_t slot, const wire::Envelope& from) {
    return {slot,
            from.source,
            from.destination,
            from.source_port,
            from.destination_port,
            from.flow_label,
            from.traffic_class,
            from.hop_limit};
  }
  wire::Envelope envelope() const {
    return {source,
            destination,
            source_port,
            destination_port,
            flow_label,
            static_cast<std::uint8_t>(traffic_class),
            static_cast<std::uint8_t>(hop_limit)};
  }
};
struct DropReport {  // A notice, followed by words for the user: the agent has no stderr.
  std::uint32_t reserved = 0;
};

// The next three come from outside the fabric, before or instead of Join.
struct NextProcess {  // Answered with the first slot from this one that is held, and its process file.
  std::uint32_t slot = 0;
};
struct NextListener {  // Answered with Listening.
  std::uint32_t position = 0;
};
struct ChangeOutages {  // Answered with the Condition, also if it changes nothing.
  shm::Outages begin;
  shm::Outages end;
};
struct Listening {
  std::uint64_t service_id = 0;
  IpAddress address;
  std::int32_t pid = 0;
  std::uint16_t exists = 0;
  std::uint16_t is_bound = 0;  // It is the RDMA CM's, and has an address.
};
struct Condition {
  shm::Counters::Copy counters{};  // The agent's own.
  shm::Outages outages;
  std::uint16_t is_networked = 0;
  std::uint32_t reserved = 0;
};
struct OutagesChanged {  // A notice: see Presence::outages.
  std::uint32_t reserved = 0;
};

struct Death {  // A notice.
  shm::ProcessId process;
};
struct WatchPeer {  // A declaration: asks for the Death of a process that may have died while no agent ran.
  shm::ProcessId process;
};

using Message =
    std::variant<Hello, Answer, Join, Ready, QueryAddresses, GidTable, OpenProcessFile, ShareFile, UnshareFile,
                 OpenSharedFile, EnterGroup, LeaveGroup, ListGroup, Members, Bind, Listen, Release, Death, WatchPeer,
                 ManagementDatagram, ShareUdpPort, OpenUdpSocket, Forwarded, DropReport, NextProcess, NextListener,
                 ChangeOutages, Listening, Condition, OutagesChanged, OpenOutbox>;

}  // namespace verbena::fabric::protocol
