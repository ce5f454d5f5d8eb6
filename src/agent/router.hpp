// Decides which process gets a CM message, and answers on behalf of those that are not there. Does no I/O.
#pragma once

#include <deque>
#include <list>

#include "agent/lease_table.hpp"
#include "wire/cm_codec.hpp"

namespace verbena::agent {

class Router {
 public:
  class Destinations {
   public:
    virtual bool owns(const IpAddress& address) const = 0;
    // The network namespace whose listeners take that sender's requests for `address`. Zero unless the fabric is
    // shared.
    virtual std::optional<std::uint64_t> network_with(const IpAddress& address, std::uint32_t sender_slot) const = 0;
    // Returns whether a process holds the slot.
    virtual bool deliver(std::uint32_t slot, const ManagementDatagram& datagram) = 0;
    virtual bool is_over_wire(const IpAddress& peer) const = 0;
    virtual void transmit(const ManagementDatagram& datagram) = 0;

   protected:
    ~Destinations() = default;
  };

  // On an adapter, resolving a route and creating a QP give a server a head start of milliseconds, and programs such as
  // perftest lean on that. Here they take no time, so a request for a service that nobody offers waits this long.
  static constexpr std::chrono::milliseconds kListenerTimeout{100};
  // Beyond these, the oldest request is forgotten, and a new one does not wait.
  static constexpr std::size_t kMaxOpenRequests = 65536;
  static constexpr std::size_t kMaxWaitingRequests = 4096;

  Router(const LeaseTable& leases, Destinations& destinations) : leases_(leases), destinations_(destinations) {}

  void send(const ManagementDatagram& datagram, os::Instant now);     // From a process of the fabric.
  void receive(const ManagementDatagram& datagram, os::Instant now);  // For a process of the fabric.
  void on_new_listener();
  void on_deadline(os::Instant now);  // Harmless if early.
  std::optional<os::Instant> deadline() const;
  void forget(std::uint32_t slot);  // Of a process that has died.
  std::size_t requests_held() const { return open_requests_.size() + waiting_.size(); }

 private:
  // The requesting host, with the zero address for this one, and the communication id that it chose.
  using Requester = std::pair<IpAddress, std::uint32_t>;
  // Where a request went. Its repeats and its withdrawal follow it, even if the listener has closed since.
  struct OpenRequest {
    std::uint64_t transaction_id;
    std::uint64_t service_id;
    std::uint32_t slot;  // kNobody while it waits.
    std::list<Requester>::iterator age;
  };
  struct WaitingRequest {
    ManagementDatagram datagram;
    wire::CmPacket packet;
    os::Instant deadline;
  };
  static constexpr std::uint32_t kNobody = 0;

  Requester requester(const IpAddress& host, std::uint32_t id) const;
  void close_request(Requester requester);
  void route_request(const ManagementDatagram& datagram, const wire::CmPacket& packet,
                     const wire::ServiceRequest& request, os::Instant now);
  bool try_to_finish(const WaitingRequest& waiting, bool is_due);
  void route_withdrawal(const ManagementDatagram& datagram, std::uint32_t sender_id);
  void answer(const ManagementDatagram& request, const std::optional<wire::CmPacket>& packet);

  const LeaseTable& leases_;
  Destinations& destinations_;
  std::map<Requester, OpenRequest> open_requests_;
  std::list<Requester> ages_;           // Of the open requests, oldest first.
  std::deque<WaitingRequest> waiting_;  // Oldest first.
};

}  // namespace verbena::agent
