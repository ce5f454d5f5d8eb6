// An id's use of the InfiniBand CM: it turns the program's rdma_conn_param into messages, and the peer's messages into
// events. For UD the messages are SIDR_REQ and SIDR_REP. It calls no verb.
#pragma once

#include "rdmacm/event.hpp"
#include "rdmacm/route.hpp"

namespace verbena::rdmacm {

class Connection {
 public:
  Connection(cm::Consumer& owner, ibv_qp_type transport) : owner_(owner), transport_(transport) {}

  void open(cm::LockedManager& locked) { handle_ = locked.create(owner_); }
  // In place of open(), for the id that the InfiniBand CM has made for a request. `req` is null for a SIDR_REQ.
  Status adopt_request(cm::LockedManager& locked, cm::Handle handle, const ib_cm::Req* req);
  void close(cm::LockedManager& locked) const { locked.destroy(handle_); }  // The peer gets a REJ or a DREQ.

  cm::Handle handle() const { return handle_; }
  ibv_qp_type transport() const { return transport_; }
  bool is_datagram() const { return transport_ == IBV_QPT_UD; }
  bool is_unaccepted() const { return is_unaccepted_; }

  // `data` is what goes before the program's private data.
  Status connect(cm::LockedManager& locked, std::uint64_t service_id, const Route& route,
                 std::vector<std::uint8_t> data, const rdma_conn_param& param);
  // Replaces RDMA_MAX_RESP_RES and RDMA_MAX_INIT_DEPTH by what the REQ has asked for, within the device's limits.
  Status prepare_accept(rdma_conn_param& param, const cm::Adapter& adapter) const;
  Status accept(cm::LockedManager& locked, const rdma_conn_param& param);
  // As on Linux, a REP or RTU that cannot be sent rejects the peer, so there is no second try.
  Status send_or_reject(cm::LockedManager& locked, const ib_cm::Message& message);
  Status reject(cm::LockedManager& locked, ib_cm::RejectReason reason, ib_cm::Bytes private_data);
  Result<bool> disconnect(cm::LockedManager& locked) const;  // Whether an event is to follow.

  // The event for the program, or null if it gets none.
  std::unique_ptr<Event> on_event(cm::LockedManager& locked, const ib_cm::Event& event, const Route& route);

  Result<ib_cm::QpAttributes> qp_attributes(cm::LockedManager& locked, ibv_qp_state state, const Route& route) const;
  // What Linux gives for UD, and for any id that has no peer yet: INIT's attributes, whichever state is asked for.
  ib_cm::QpAttributes attributes_without_peer(ibv_qp_state state);
  void on_qkey_given() { has_given_qkey_ = true; }

  void set_local_ece(const ibv_ece& ece) { local_ece_ = {ece.vendor_id & kMask24, ece.options}; }
  const ibv_ece& remote_ece() const { return remote_ece_; }
  Status check_ece_vendor() const;  // Of the REP.

 private:
  enum class State : std::uint8_t {
    idle,  // Until connect() or accept().
    connecting_or_connected,
    disconnected,
    finished,  // Rejected, timed out or, for UD, answered.
  };

  struct Depths {
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
  };

  bool advance(const Event& next);

  cm::Consumer& owner_;
  const ibv_qp_type transport_;  // The port space may decide it, whatever id->qp_type says.
  cm::Handle handle_ = cm::Handle::none;
  State state_ = State::idle;
  bool is_unaccepted_ = false;   // It was made for a request, and no rdma_accept has succeeded.
  bool has_given_qkey_ = false;  // The program has been told RDMA_UDP_QKEY, so a peer must have the same.
  ibv_ece local_ece_{};
  ibv_ece remote_ece_{};
  std::optional<Depths> asked_depths_;  // By the peer's REQ or REP, which may exceed this device's limits.
};

// The program's parameters, checked, with their defaults filled in and the id's QP named.
Result<rdma_conn_param> complete_conn_param(const rdma_cm_id& id, const rdma_conn_param* given,
                                            const cm::Adapter& adapter);
inline Error no_qp_named() { return Error{EINVAL, "an id without a QP needs conn_param to name one"}; }

void override_depths(ib_cm::QpAttributes& attributes, std::uint8_t responder_resources, std::uint8_t initiator_depth);

inline ib_cm::Bytes bytes_at(const void* data, std::size_t size) {
  return {static_cast<const std::uint8_t*>(data), data != nullptr ? size : 0};
}

}  // namespace verbena::rdmacm
