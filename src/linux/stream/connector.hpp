// Creates links through the RDMA CM, and destroys them. The active side of the TCP connection listens at its TCP
// address and port, which no other socket has. The passive side connects there, and names its own port in the private
// data. Only the upgrade thread uses this, without the lock.
#pragma once

#include <map>

#include "linux/stream/connection.hpp"

namespace verbena::stream {

// Says that a connection is ready to move. It lapses when the connection no longer has its number.
struct Offer {
  Connection* connection = nullptr;
  std::uint64_t number = 0;
  tcp::Endpoints endpoints;
  bool is_active_side = false;

  bool is_open() const { return connection->offer() == number; }  // Needs the lock.
};

class Connector {
 public:
  static Result<std::unique_ptr<Connector>> open(int thread_epoll);
  ~Connector();
  int fd() const { return channel_->fd; }

  void handle_offer(const Offer& offer);
  void take_events();
  // Destroys the listeners and links that are no longer needed. Returns when to call again, if a link has to linger.
  std::optional<os::Instant> reap();

  static void refuse(const Offer& offer, Reason why, bool is_final = false);
  // Closes the channel without destroying the parent's objects.
  void after_fork_in_child();

 private:
  struct IdDeleter {
    void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
  };
  using Id = std::unique_ptr<rdma_cm_id, IdDeleter>;

  struct Listener {
    Id id;
    std::vector<Offer> offers;
  };
  struct Attempt {
    Id id;
    Offer offer;
    std::unique_ptr<Link> link;
    bool is_over = false;
    std::optional<os::Instant> expiry;
  };
  struct Event {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id* id;
    PrivateData private_data;
  };

  Connector(rdma_event_channel* channel, int thread_epoll) : channel_(channel), thread_epoll_(thread_epoll) {}
  Result<Id> create_id();
  Status listen(const Offer& offer);
  Status resolve(const Offer& offer);
  void on_request(const Event& event);
  std::optional<Offer> take_offer(const tcp::Endpoints& endpoints);
  Status advance(Attempt& attempt, const Event& event);
  Status connect_or_accept(Attempt& attempt, const PrivateData* request);
  static void establish(Attempt& attempt);
  static void fail_attempt(Attempt& attempt, Reason why);
  static bool is_needed(Attempt& attempt, os::Instant now);

  rdma_event_channel* channel_;
  int thread_epoll_;
  std::map<IpEndpoint, Listener> listeners_;
  std::map<rdma_cm_id*, Attempt> attempts_;
};

}  // namespace verbena::stream
