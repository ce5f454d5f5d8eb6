#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "cm/manager.hpp"
#include "rdmacm/channel.hpp"
#include "rdmacm/cm_address.hpp"
#include "rdmacm/host_network.hpp"

namespace verbena::rdmacm {

// An rdma_cm_id. The manager's lock guards what is private here; public methods take it themselves unless they are
// given an Access. As in rdma-core, it is the program's business not to change one id from two threads at once.
class Id final : public rdma_cm_id, cm::Consumer {
 public:
  // id.cpp: life, and events. Without a channel an id is synchronous: it has one of its own, and its calls wait.
  static Result<Id*> create(Channel* channel, void* context, rdma_port_space space, ibv_qp_type type);
  Status destroy();
  Status migrate(Channel* channel);
  bool is_synchronous() const { return synchronous_; }
  Runtime& runtime() const { return runtime_; }
  // Fails once the id's channel or device has gone. Only destroying the id works then.
  Result<cm::LockedManager> lock();
  void on_channel_closed(cm::LockedManager& locked);
  // Takes the oldest event of the id, which must be the oldest of its channel.
  Result<Event*> fetch_event(cm::LockedManager& locked);
  static void acknowledge(Event* event);
  void acknowledge_last_event();  // The one that a synchronous call left in `event`.
  Status post_later_event(std::uint32_t type, int status, std::uint64_t argument);

  // id_addresses.cpp
  Status bind(const CmAddress& address);
  Status resolve_address(const std::optional<CmAddress>& source, const CmAddress& destination);
  Result<Device*> held_device();  // That of `verbs`.
  Status resolve_route();
  Status set_route(const ibv_path_record& record);
  Status set_type_of_service(std::uint8_t type);
  Status set_ack_timeout(std::uint8_t timeout);
  Status set_reuse_address(bool reuse);
  Status set_af_only(bool only);

  // id_passive.cpp
  Status listen(int backlog);
  Status check_synchronous_listener();
  Status accept(const rdma_conn_param* parameters);
  Status reject(ib_cm::RejectReason reason, ib_cm::Bytes private_data);

  // id_connection.cpp
  Status connect(const rdma_conn_param* parameters);
  Status establish();
  Result<bool> disconnect();  // Whether an event is to follow.
  Status notify(ibv_event_type event);
  // Does to the public fields and to the QP what a fetched event calls for. False if the program is not to see the
  // event after all.
  bool process_event(Event& event);

  // id_qp.cpp
  Result<ib_cm::QpAttributes> qp_attributes(ibv_qp_state state);
  Status adopt_qp(ibv_qp* created);  // Takes it as far as it can go before there is a peer.
  Status set_local_ece(const ibv_ece& ece);
  Result<ibv_ece> remote_ece();

  // id_multicast.cpp
  Status join(const CmAddress& group, bool send_only, void* join_context);
  Status leave(const CmAddress& group);

  // What rdma_create_ep leaves for later calls.
  std::optional<ibv_qp_init_attr> qp_for_requests;
  std::vector<std::uint8_t> connect_prefix;
  // What rdma_resolve_addrinfo leaves for rdma_query_addrinfo.
  std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)> resolved_addresses{nullptr, rdma_freeaddrinfo};

 private:
  enum class State : std::uint8_t {
    idle,
    bound,
    address_resolved,
    route_resolved,
    listening,
    requested,  // Made for a request, and not yet accepted.
    connecting_or_connected,
    disconnected,
    finished,  // Refused, unanswered or, for UD, answered.
    removed,   // With its device or its channel.
  };

  struct Membership {
    CmAddress group;
    std::uint64_t serial = 0;
    ibv_ah_attr vector{};
    bool send_only = false;
    bool is_attached = false;
    bool is_unacknowledged = true;  // Its event.
  };

  struct Depths {
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
  };

  struct Options {
    std::uint8_t type_of_service = 0;
    std::optional<std::uint8_t> ack_timeout;
    bool reuse_address = false;
    std::optional<bool> af_only;
  };

  Id(Runtime& runtime, void* program_context, rdma_port_space space, ibv_qp_type type);
  ~Id() = default;
  friend std::default_delete<Id>;

  Result<cm::LockedManager> lock_in(std::initializer_list<State> states, const char* requirement);
  void use_channel(std::shared_ptr<Channel> events, bool synchronous);
  void post(std::unique_ptr<Event> posted);
  void drop_events(cm::LockedManager& locked, const std::function<bool(const Event&)>& which);
  void await_acknowledgements(cm::LockedManager& locked);
  void await(cm::LockedManager& locked, const char* subject, const std::function<std::uint64_t()>& unacknowledged);
  void remove(cm::LockedManager& locked);

  Status take_address(CmAddress address);
  Result<Device*> device_for(const CmAddress& address) const;
  Status check_link_layer() const;
  Status take_port(CmAddress address);
  Status bind_again();
  Result<IpAddress> source_for(const IpAddress& destination) const;
  Result<IpAddress> source_for_remote(const IpAddress& peer, const HostRoute& host_route) const;
  Result<IpAddress> own_address_like(const IpAddress& address) const;
  Status publish_addresses();
  void publish_route();
  void on_addresses_changed(cm::LockedManager& locked) override;
  void on_outages_changed(cm::LockedManager& locked) override;

  cm::Machine::Filter request_filter() const;
  void on_request(cm::LockedManager& locked, const cm::QueuedEvent& queued);
  Status describe_request(const Id& listener, const ib_cm::Event& request);
  bool publish_request();
  Status answer(cm::LockedManager& locked, const ib_cm::Message& message);
  Status send_rejection(cm::LockedManager& locked, ib_cm::RejectReason reason, ib_cm::Bytes private_data);

  void on_queued_event(cm::LockedManager& locked, const cm::QueuedEvent& queued) override;
  bool advance(const Event& next);
  Result<rdma_conn_param> checked(const rdma_conn_param* parameters) const;
  Status move_qp(ibv_qp* moved, ibv_qp_state state, const rdma_conn_param* overrides = nullptr);
  Status ready_qp(const rdma_conn_param* overrides);
  Status fail_qp();
  Status complete_connection();
  Status negotiate_ece(ibv_qp* negotiating);
  Status attach_qp(std::uint64_t serial);
  void await_join_event(cm::LockedManager& locked, std::uint64_t serial);
  Status check_joinable(const CmAddress& group) const;

  bool is_datagram() const { return transport_ == IBV_QPT_UD; }
  bool has_exchange() const { return state_ >= State::requested; }  // It has sent or received a request.
  std::size_t header_size() const;                                  // Of the RDMA CM's own header in a request.

  Runtime& runtime_;
  cm::Handle handle_ = cm::Handle::none;
  ibv_qp_type transport_;  // The port space's, where it has one, whatever `qp_type` says.
  State state_ = State::idle;
  bool is_unaccepted_ = false;  // It was made for a request, and no rdma_accept has succeeded.
  Options options_;

  std::shared_ptr<Channel> channel_;  // None until the request that made this id is fetched.
  bool synchronous_ = false;
  std::list<Channel::Queue::iterator> queued_;  // Its events in the channel, oldest first.
  std::uint64_t fetched_ = 0;
  std::uint64_t acknowledged_count_ = 0;
  std::condition_variable acknowledged_;

  // As in rdma-core, the public fields follow these only in a bind, and when an event is fetched.
  Device* device_ = nullptr;
  Device::IdReference held_device_;  // Once `verbs` shows it.
  CmAddress source_;
  CmAddress destination_;
  std::uint16_t port_space_;  // That of its service id, which with AF_IB may differ from `ps`.
  bool source_is_gone_ = false;
  cm::Reservation port_;
  ib_cm::Path path_;
  ibv_mtu mtu_{};
  ibv_sa_path_rec path_record_{};

  cm::Reservation service_;
  int backlog_ = 0;
  int unfetched_requests_ = 0;

  std::atomic<bool> failed_to_connect_ = false;
  ibv_ece local_ece_{};
  ibv_ece remote_ece_{};
  std::optional<Depths> asked_depths_;  // By the peer's REQ or REP, which may exceed this device's limits.
  bool has_given_qkey_ = false;
  std::vector<Membership> memberships_;
  std::uint64_t joins_ = 0;
};

inline constexpr std::uint32_t kMax24Bits = 0xff'ffff;  // Of a QP number or an ECE vendor.

// Linux's MRA: a peer that repeats its message is told to wait a minute more.
inline constexpr ib_cm::Mra kDeferredMra{.service_timeout = 24, .deferred = true};

inline Error no_device_yet() {
  return Error{EINVAL, "the id has no device yet: bind it to an address, or resolve one"};
}

// Of two requests that cross, the peer may already have withdrawn the one that a library turns to.
inline Error request_has_ended() {
  return Error{EINVAL, "the id's request has ended: it is rejected, or the peer has given up"}.as_answer();
}

inline Error no_qp_named() { return Error{EINVAL, "an id without a QP needs conn_param to name one"}; }

inline Error too_much_private_data(std::size_t size, std::size_t room) {
  return Error{EINVAL, "{} bytes of private data exceed the {} that fit; send the rest as a message", size, room};
}

inline ib_cm::Bytes bytes_at(const void* data, std::size_t size) {
  return {static_cast<const std::uint8_t*>(data), data != nullptr ? size : 0};
}

}  // namespace verbena::rdmacm
