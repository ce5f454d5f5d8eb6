// An rdma_cm_id: the order in which the program may make its calls, and the parts that each call works on.
//
// A connection goes from the exported function to Id, to its Connection, and through cm::LockedManager to
// cm::Machine, whose datagrams leave on QP1 when the lock is let go. The peer's messages come back on the service
// thread, in on_queued_event(), and become events in the channel. The QP is moved only on the program's threads: in
// accept() and disconnect(), and in process_event() when rdma_get_cm_event fetches the REP.
//
// The manager's lock guards the id and its parts. Public methods take it, unless they are given a LockedManager, and
// let go of it around each verb. As in rdma-core, the program must not change one id from two threads at once.
#pragma once

#include <atomic>

#include "rdmacm/binding.hpp"
#include "rdmacm/connection.hpp"
#include "rdmacm/memberships.hpp"

namespace verbena::rdmacm {

class Id final : public rdma_cm_id, cm::Consumer {
 public:
  // Without a channel an id is synchronous: it has a channel of its own, and its calls wait for their events.
  static Result<Id*> create(Channel* channel, void* context, rdma_port_space space, ibv_qp_type type);
  Status destroy();
  Status migrate(Channel* channel);
  bool is_synchronous() const { return events_.is_synchronous(); }
  bool is_inherited() const { return runtime_.manager().is_inherited(); }  // Through fork.
  // Fails once the id's channel or device has gone. Only destroying the id works then.
  Result<cm::LockedManager> lock();
  void on_channel_closed(cm::LockedManager& locked);

  // Takes the oldest event of the id, which must be the oldest of its channel.
  Result<Event*> fetch_event(cm::LockedManager& locked);
  // Updates the public fields and the QP for a fetched event. False if the program is not to see the event.
  bool process_event(Event& event);
  static void acknowledge(Event* event);
  void acknowledge_last_event();  // The one that a synchronous call left in `event`.
  Status post_later_event(std::uint32_t type, int status, std::uint64_t argument);  // Of a type that headers may lack.

  Status bind(const CmAddress& address);
  Status resolve_address(const std::optional<CmAddress>& source, const CmAddress& destination);
  Result<Device*> held_device();  // Fails until `verbs` is set.
  Status resolve_route();
  Status set_route(const ibv_path_record& record);
  Status set_type_of_service(std::uint8_t type);
  Status set_ack_timeout(std::uint8_t timeout);
  Status set_reuse_address(bool reuse);
  Status set_af_only(bool only);

  Status listen(int backlog);
  Status check_synchronous_listener();
  Status connect(const rdma_conn_param* given);
  Status accept(const rdma_conn_param* given);
  Status reject(ib_cm::RejectReason reason, ib_cm::Bytes private_data);
  Status establish();
  Result<bool> disconnect();  // Whether an event is to follow.
  Status notify(ibv_event_type event);
  Result<ib_cm::QpAttributes> qp_attributes(ibv_qp_state state);
  Status set_local_ece(const ibv_ece& ece);
  Result<ibv_ece> remote_ece();

  Status join(const CmAddress& group, bool send_only, void* join_context);
  Status leave(const CmAddress& group);

  // What rdma_create_ep leaves for rdma_get_request, and to go before the private data of rdma_connect.
  std::optional<ibv_qp_init_attr> qp_for_requests;
  std::vector<std::uint8_t> connect_prefix;
  // What rdma_resolve_addrinfo leaves for rdma_query_addrinfo.
  std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)> resolved_addresses{nullptr, rdma_freeaddrinfo};

 private:
  // `connection` begins when a request is sent or received. `removed` is with the device or the channel.
  enum class State : std::uint8_t { idle, bound, address_resolved, route_resolved, listening, connection, removed };

  Id(Runtime& runtime, void* program_context, rdma_port_space space, ibv_qp_type type, ibv_qp_type transport);
  ~Id() = default;
  friend std::default_delete<Id>;

  void on_queued_event(cm::LockedManager& locked, const cm::QueuedEvent& queued) override;
  void on_addresses_changed(cm::LockedManager& locked) override;
  void on_outages_changed(cm::LockedManager& locked) override;
  void on_request(cm::LockedManager& locked, cm::Handle handle, const ib_cm::Event& request);

  Result<cm::LockedManager> lock_in(std::initializer_list<State> states, const char* requirement);
  bool listens_or_has_peer() const { return state_ == State::listening || state_ == State::connection; }
  void remove(cm::LockedManager& locked);
  void post(std::unique_ptr<Event> posted);
  void drop_events(cm::LockedManager& locked);
  Status take_address(const CmAddress& address);
  Status take_port(Addresses addresses);
  Status bind_again();
  Status publish_addresses();
  void publish_route();
  bool publish_request();
  Status complete_connection();
  Status attach_qp(std::uint64_t serial);

  Runtime& runtime_;
  State state_ = State::idle;
  IdEvents events_{*this};
  Device::IdReference held_device_;  // Once `verbs` is set.
  Addresses addresses_;
  Binding binding_;
  Route route_;
  Connection connection_;
  Memberships memberships_;
  int backlog_ = 0;
  bool source_is_gone_ = false;
  std::atomic<bool> failed_to_connect_ = false;  // The program has had CONNECT_ERROR, and hears of no other end.
};

}  // namespace verbena::rdmacm
