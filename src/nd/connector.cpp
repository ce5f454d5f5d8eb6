// The program's calls on a connector.
#include "nd/connector.hpp"

namespace verbena::nd {
namespace {

constexpr int kResolveTimeoutMs = 2000;

Status check_private_data(const void* data, SIZE_T size, SIZE_T limit) {
  VERBENA_TRY(check_at_most(ND_BUFFER_OVERFLOW, "PrivateDataLength", size, limit));
  return size != 0 ? check_given(data, "pPrivateData") : Status{};
}

Status check_destination(const Address& peer, const Address& local) {
  if (peer.family() != local.family()) {
    return Error{ND_INVALID_ADDRESS, "{} is of another family than the adapter's {}", peer.ip(), local.ip()};
  }
  if (peer.ip().is_unspecified() || peer.ip().is_multicast()) {
    return Error{ND_INVALID_ADDRESS, "{} is not the address of one host", peer.ip()};
  }
  return {};
}

}  // namespace

Status check_protocol(INT protocol, HRESULT refusal) {
  if (protocol < 0 || protocol > UINT8_MAX) return Error{refusal, "Protocol {} does not fit into a byte", protocol};
  return {};
}

Connector::Connector(Parent parent)
    : parent_(std::move(parent)),
      operation_(parent_.device.dispatcher.table()),
      awaiting_disconnect_(parent_.device.dispatcher.table()) {}

Connector::~Connector() {
  const Dispatcher::Guard guard{parent_.device.dispatcher};
  close();
}

template <class Body>
HRESULT Connector::start(const char* method, OVERLAPPED* overlapped, Body body) {
  Dispatcher& dispatcher = device().dispatcher;
  return dispatcher.start(method, overlapped, [&] { return dispatcher.locked(body); });
}

Status Connector::require(std::initializer_list<State> states, const char* requirement) const {
  if (std::ranges::find(states, state_) != states.end()) return {};
  if (was_aborted_) return Error{ND_CONNECTION_ABORTED, "the peer has given up the connection"};
  return Error{ND_CONNECTION_INVALID, requirement};
}

Status Connector::require_idle() const {
  if (state_ != State::idle) return Error{ND_CONNECTION_ACTIVE, "the connector has a connection, or is making one"};
  return {};
}

HRESULT Connector::CreateEndpoint(INDCompletionQueue* inbound_cq, INDCompletionQueue* outbound_cq,
                                  SIZE_T inbound_entries, SIZE_T outbound_entries, SIZE_T inbound_sges,
                                  SIZE_T outbound_sges, SIZE_T inbound_read_limit, SIZE_T outbound_read_limit,
                                  SIZE_T* max_inline_data, INDEndpoint** endpoint) {
  const Endpoint::Capacity capacity{
      inbound_entries, outbound_entries, inbound_sges, outbound_sges, {inbound_read_limit, outbound_read_limit}};
  return com_method("CreateEndpoint", [&]() -> Status {
    VERBENA_TRY(clear_output(endpoint, "ppEndpoint"));
    VERBENA_TRY_LET(inbound, child_of<CompletionQueue>(device(), inbound_cq, "pInboundCq"));
    VERBENA_TRY_LET(outbound, child_of<CompletionQueue>(device(), outbound_cq, "pOutboundCq"));
    VERBENA_TRY(Endpoint::check(capacity, device().limits));
    Ptr<Endpoint> created = make<Endpoint>(parent_, *inbound, *outbound, capacity);
    return device().dispatcher.locked([&]() -> Status {
      if (endpoint_) return Error{ND_NOT_SUPPORTED, "the connector has an endpoint already"};
      VERBENA_TRY(created->create_qp());
      endpoint_ = created;
      if (max_inline_data != nullptr) *max_inline_data = device().limits.MaxInlineData;
      *endpoint = created.detach();
      return {};
    });
  });
}

// A connector that has an endpoint connects that one. Any other takes whichever it is given.
Result<Endpoint*> Connector::usable_endpoint(INDEndpoint* endpoint) {
  if (endpoint_ && endpoint != endpoint_.get())
    return Error{ND_INVALID_PARAMETER_1, "pEndpoint is not the connector's"};
  return child_of<Endpoint>(device(), endpoint, "pEndpoint", ND_INVALID_PARAMETER_1);
}

// Changes nothing if it fails.
Status Connector::begin_connection(Endpoint& endpoint, OVERLAPPED& overlapped, State next) {
  VERBENA_TRY(endpoint.check_free());
  VERBENA_TRY(operation_.add(overlapped));
  endpoint.claim();
  has_claim_ = true;
  if (!endpoint_) endpoint_ = Ptr{&endpoint};
  was_aborted_ = false;
  state_ = next;
  return {};
}

HRESULT Connector::Connect(INDEndpoint* endpoint, const sockaddr* address, SIZE_T address_length, INT protocol,
                           USHORT local_port, const void* data, SIZE_T size, OVERLAPPED* overlapped) {
  return start("Connect", overlapped, [&]() -> Result<HRESULT> {
    VERBENA_TRY_LET(peer, Address::from(address, address_length));
    VERBENA_TRY(check_protocol(protocol, ND_INVALID_PARAMETER_4));
    VERBENA_TRY(check_private_data(data, size, kMaxCallerData));
    VERBENA_TRY_LET(usable, usable_endpoint(endpoint));
    VERBENA_TRY(check_destination(peer, device().address));
    VERBENA_TRY(require_idle());
    VERBENA_TRY_LET(id, bound_id(*device().connection_events, protocol, device().address.with_port(local_port)));
    VERBENA_TRY(outcome_of("rdma_resolve_addr",
                           rdma_resolve_addr(id.get(), nullptr, peer.unmapped().get(), kResolveTimeoutMs)));
    VERBENA_TRY(begin_connection(*usable, *overlapped, State::connecting));
    take_id(std::move(id));
    peer_data_.reset();
    caller_data_size_ = size;
    std::copy_n(static_cast<const std::byte*>(data), size, caller_data_.begin());
    device().dispatcher.dispatch();  // Where the route is known at once, the request leaves before this call returns.
    return ND_PENDING;
  });
}

HRESULT Connector::CompleteConnect(OVERLAPPED* overlapped) {
  return start("CompleteConnect", overlapped, [&]() -> Status {
    VERBENA_TRY(require({State::rep_received}, "no Connect has just succeeded"));
    VERBENA_TRY(end_unless(endpoint_->connect(*id_, peer_data_->read_limits)));
    VERBENA_TRY(end_unless(unless_aborted("rdma_establish", rdma_establish(id_.get()))));
    state_ = State::connected;
    return {};
  });
}

HRESULT Connector::Accept(INDEndpoint* endpoint, const void* data, SIZE_T size, OVERLAPPED* overlapped) {
  return start("Accept", overlapped, [&]() -> Result<HRESULT> {
    VERBENA_TRY(check_private_data(data, size, kMaxCalleeData));
    VERBENA_TRY_LET(usable, usable_endpoint(endpoint));
    VERBENA_TRY(require({State::req_received}, "the connector has no request to accept"));
    VERBENA_TRY(begin_connection(*usable, *overlapped, State::accepting));
    agree_on_read_limits();
    rdma_conn_param reply = conn_param(peer_data_->read_limits, data, size);
    Status accepted = endpoint_->connect(*id_, peer_data_->read_limits);
    if (accepted) accepted = unless_aborted("rdma_accept", rdma_accept(id_.get(), &reply));
    if (end_unless(accepted)) return ND_PENDING;
    VERBENA_TRY(device().dispatcher.table().collect(*overlapped));  // The caller is told at once.
    return accepted.error();
  });
}

HRESULT Connector::Reject(const void* data, SIZE_T size) {
  return com_method("Reject", [&] {
    return device().dispatcher.locked([&]() -> Status {
      VERBENA_TRY(check_private_data(data, size, kMaxCalleeData));
      VERBENA_TRY(
          require({State::req_received, State::rep_received}, "the connector has no request or answer to reject"));
      VERBENA_TRY(
          end_unless(unless_aborted("rdma_reject", rdma_reject(id_.get(), data, static_cast<std::uint8_t>(size)))));
      end(ND_CANCELED);
      return {};
    });
  });
}

HRESULT Connector::GetConnectionData(SIZE_T* inbound_read_limit, SIZE_T* outbound_read_limit, void* data,
                                     SIZE_T* size) {
  return com_method("GetConnectionData", [&] {
    return device().dispatcher.locked([&]() -> Result<HRESULT> {
      if (!peer_data_) VERBENA_TRY(require({}, "the connector has heard from no peer"));
      if (inbound_read_limit != nullptr) *inbound_read_limit = peer_data_->read_limits.inbound;
      if (outbound_read_limit != nullptr) *outbound_read_limit = peer_data_->read_limits.outbound;
      if (size == nullptr) return ND_SUCCESS;
      const SIZE_T copied = data != nullptr ? std::min(*size, peer_data_->size) : 0;
      std::copy_n(peer_data_->data.begin(), copied, static_cast<std::byte*>(data));
      *size = std::max(copied, peer_data_->required_size);
      return copied < peer_data_->required_size ? ND_BUFFER_OVERFLOW : ND_SUCCESS;
    });
  });
}

HRESULT Connector::copy_address(const char* method, sockaddr* address, SIZE_T* length, bool of_peer) {
  return com_method(method, [&] {
    return device().dispatcher.locked([&]() -> Result<HRESULT> {
      VERBENA_TRY(check_given(length, "pAddressLength"));
      // A listener's program may want to know who is asking.
      const Status connected = require_connection();
      if (!connected) VERBENA_TRY(of_peer ? require({State::req_received}, connected.error().rule()) : connected);
      VERBENA_TRY_LET(known, Address::from(of_peer ? id_->route.addr.dst_storage : id_->route.addr.src_storage));
      return known.in_family(device().address.family()).copy_to(address, *length);
    });
  });
}

HRESULT Connector::GetLocalAddress(sockaddr* address, SIZE_T* length) {
  return copy_address("GetLocalAddress", address, length, false);
}

HRESULT Connector::GetPeerAddress(sockaddr* address, SIZE_T* length) {
  return copy_address("GetPeerAddress", address, length, true);
}

Status Connector::require_connection() const {
  if (state_ == State::accepting || state_ == State::connected || state_ == State::peer_disconnected) return {};
  return Error{ND_CONNECTION_INVALID, "the connector has no connection"};
}

HRESULT Connector::NotifyDisconnect(OVERLAPPED* overlapped) {
  return start("NotifyDisconnect", overlapped, [&]() -> Result<HRESULT> {
    if (state_ == State::peer_disconnected) return ND_SUCCESS;
    if (state_ != State::rep_received && state_ != State::disconnecting) VERBENA_TRY(require_connection());
    return awaiting_disconnect_.add(*overlapped);
  });
}

HRESULT Connector::Disconnect(OVERLAPPED* overlapped) {
  return start("Disconnect", overlapped, [&]() -> Result<HRESULT> {
    VERBENA_TRY(require_connection());
    if (state_ != State::connected) {
      operation_.complete(ND_CANCELED);  // An Accept that has not seen its RTU.
      end(ND_SUCCESS);
      return ND_SUCCESS;
    }
    VERBENA_TRY(operation_.add(*overlapped));
    drop_claim();
    state_ = State::disconnecting;
    if (rdma_disconnect(id_.get()) != 0) end(ND_SUCCESS);  // Its device has gone.
    return ND_PENDING;
  });
}

}  // namespace verbena::nd
