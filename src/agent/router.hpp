#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>

#include "agent/lease_table.hpp"
#include "fabric/management_port.hpp"
#include "os/clock.hpp"
#include "wire/cm_codec.hpp"

namespace verbena::agent {

// Decides which process gets a management datagram, and answers for those that are not there. Does no I/O.
class Router {
 public:
  class Destinations {
   public:
    virtual bool owns(const IpAddress& address) const = 0;
    // Returns whether a process holds the slot.
    virtual bool deliver(std::uint32_t slot, const fabric::ManagementDatagram& datagram) = 0;

   protected:
    ~Destinations() = default;
  };

  // On an adapter, resolving a route and creating a QP give a server a head start of milliseconds, and programs such as
  // perftest lean on that. Here they take no time, so a request for a service that nobody offers waits this long.
  static constexpr std::chrono::milliseconds kPatienceForAListener{100};

  Router(const LeaseTable& leases, Destinations& destinations) : leases_(leases), destinations_(destinations) {}

  void route(const fabric::ManagementDatagram& datagram, os::Instant now);
  void on_new_listener();
  void on_deadline(os::Instant now);  // Harmless if early.
  std::optional<os::Instant> deadline() const;
  void forget(std::uint32_t slot);  // Of a process that has died.

 private:
  // Where a request went. Its repeats and its withdrawal follow it, even if the listener has closed since.
  struct OpenRequest {
    std::uint64_t transaction_id;
    std::uint64_t service_id;
    std::uint32_t slot;  // kNobody while it waits.

    bool operator==(const OpenRequest&) const = default;
  };
  struct WaitingRequest {
    fabric::ManagementDatagram datagram;
    wire::CmPacket packet;
    os::Instant deadline;
  };
  static constexpr std::uint32_t kNobody = 0;

  void route_request(const fabric::ManagementDatagram& datagram, const wire::CmPacket& packet,
                     const wire::ServiceRequest& request, os::Instant now);
  bool settle(const WaitingRequest& waiting, bool is_due);
  void route_withdrawal(const fabric::ManagementDatagram& datagram, std::uint32_t sender_id);
  void answer(const fabric::ManagementDatagram& question, const std::optional<wire::CmPacket>& packet);

  const LeaseTable& leases_;
  Destinations& destinations_;
  std::map<std::uint32_t, OpenRequest> open_requests_;  // By the requester's id.
  std::deque<WaitingRequest> waiting_;                  // Oldest first.
};

}  // namespace verbena::agent
