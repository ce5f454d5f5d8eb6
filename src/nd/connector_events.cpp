// What a listener and the peer do to a connector, and how its connections end.
#include "nd/connector.hpp"

namespace verbena::nd {
namespace {

constexpr int kRouteTimeoutMs = 2000;
constexpr std::uint8_t kRetries = 7;  // For a receiver that is not ready, that means for ever.

bool ends_connection(rdma_cm_event_type type) {
  return type == RDMA_CM_EVENT_DISCONNECTED || type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_UNREACHABLE ||
         type == RDMA_CM_EVENT_CONNECT_ERROR;
}

}  // namespace

Result<HRESULT> Connector::wait_in(WaitList& list, OVERLAPPED& overlapped) {
  VERBENA_TRY(require_idle());
  WaitList joining{this};
  VERBENA_TRY(operation_.add(overlapped));
  position_in_list_ = joining.begin();
  wait_list_ = &list;
  list.splice(list.end(), joining);
  peer_data_.reset();
  was_aborted_ = false;
  state_ = State::waiting;
  return ND_PENDING;
}

void Connector::leave_wait_list() {
  if (wait_list_ != nullptr) std::exchange(wait_list_, nullptr)->erase(position_in_list_);
}

void Connector::take_request(ConnectionEvent& request) {
  leave_wait_list();
  take_id(std::move(request.request_id));
  store_peer_data(request, kMaxCallerData);
  state_ = State::req_received;
  operation_.complete(ND_SUCCESS);
}

void Connector::take_id(Owned<rdma_cm_id> id) {
  id_ = std::move(id);
  id_->context = static_cast<ConnectionHandler*>(this);
}

void Connector::store_peer_data(const ConnectionEvent& event, SIZE_T required_size) {
  peer_data_ = {{event.inbound_read_limit, event.outbound_read_limit},
                std::min(required_size, event.data_size),
                event.data_size,
                event.data};
}

void Connector::agree_on_read_limits() {
  ReadLimits& agreed = peer_data_->read_limits;
  agreed.inbound = std::min(agreed.inbound, endpoint_->read_limits().inbound);
  agreed.outbound = std::min(agreed.outbound, endpoint_->read_limits().outbound);
}

rdma_conn_param Connector::conn_param(const ReadLimits& limits, const void* data, SIZE_T size) const {
  return {.private_data = data,
          .private_data_len = static_cast<std::uint8_t>(size),
          .responder_resources = static_cast<std::uint8_t>(limits.inbound),
          .initiator_depth = static_cast<std::uint8_t>(limits.outbound),
          .retry_count = kRetries,
          .rnr_retry_count = kRetries,
          .qp_num = endpoint_->qp_number()};
}

void Connector::on_event(ConnectionEvent& event) noexcept {
  if (state_ == State::connecting) {
    if (const Status done = on_event_while_connecting(event); !done) end(report_failure("Connect", done.error()));
  } else if (ends_connection(event.type)) {
    on_connection_ended(event);
  } else if (event.type == RDMA_CM_EVENT_ESTABLISHED && state_ == State::accepting) {
    state_ = State::connected;
    operation_.complete(ND_SUCCESS);
  }
}

Status Connector::on_event_while_connecting(const ConnectionEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return outcome_of("rdma_resolve_route", rdma_resolve_route(id_.get(), kRouteTimeoutMs));
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      rdma_conn_param request = conn_param(endpoint_->read_limits(), caller_data_.data(), caller_data_size_);
      return outcome_of("rdma_connect", rdma_connect(id_.get(), &request));
    }
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      store_peer_data(event, kMaxCalleeData);
      agree_on_read_limits();
      state_ = State::rep_received;
      operation_.complete(ND_SUCCESS);
      return {};
    case RDMA_CM_EVENT_REJECTED:
      store_peer_data(event, kMaxCalleeData);
      end(ND_CONNECTION_REFUSED);
      return {};
    case RDMA_CM_EVENT_UNREACHABLE: end(ND_TIMEOUT); return {};
    case RDMA_CM_EVENT_ADDR_ERROR: return Error{ND_HOST_UNREACHABLE, "the adapter cannot reach the address"};
    case RDMA_CM_EVENT_ROUTE_ERROR: return Error{ND_NETWORK_UNREACHABLE, "there is no path to the peer's port"};
    case RDMA_CM_EVENT_CONNECT_ERROR:
      return Error{ND_CONNECTION_ABORTED, "the RDMA CM gave up, with status {}", event.status};
    default: return {};
  }
}

// The endpoint of a connection is left alone until the program disconnects: a send that the peer has received may not
// have completed yet.
void Connector::on_connection_ended(const ConnectionEvent& event) {
  const bool has_timed_out = event.status == -ETIMEDOUT;
  if (state_ == State::disconnecting) return end(has_timed_out ? ND_TIMEOUT : ND_SUCCESS);
  if (state_ == State::connected || state_ == State::peer_disconnected || event.type == RDMA_CM_EVENT_DISCONNECTED) {
    state_ = State::peer_disconnected;
    operation_.complete(ND_SUCCESS);  // An Accept whose RTU was lost or overtaken.
    awaiting_disconnect_.complete(ND_SUCCESS);
    return;
  }
  end(has_timed_out ? ND_TIMEOUT : ND_CONNECTION_ABORTED);
  was_aborted_ = true;
  peer_data_.reset();
}

Status Connector::unless_aborted(const char* call, int code) {
  // Each of these calls is right for the id's state, unless the peer has changed that.
  if (code != 0 && errno == EINVAL) return Error{ND_CONNECTION_ABORTED, "the peer gave up before {}", call};
  return outcome_of(call, code);
}

void Connector::drop_claim() noexcept {
  if (!std::exchange(has_claim_, false)) return;
  endpoint_->disconnect();
  endpoint_.reset();
}

void Connector::end(HRESULT status) noexcept {
  leave_wait_list();
  drop_claim();
  id_.reset();
  state_ = State::idle;
  operation_.complete(status);
  awaiting_disconnect_.complete(status);
}

Status Connector::end_unless(const Status& done) noexcept {
  if (done) return {};
  end(status_for(done.error()));
  was_aborted_ = done.error().code() == ND_CONNECTION_ABORTED;
  peer_data_.reset();
  return done;
}

void Connector::cancel() {
  awaiting_disconnect_.complete(ND_CANCELED);
  const bool is_under_way = state_ == State::waiting || state_ == State::connecting || state_ == State::accepting ||
                            state_ == State::disconnecting;
  if (is_under_way) end(ND_CANCELED);
}

void Connector::close() {
  end(ND_CANCELED);
  operation_.close();
  awaiting_disconnect_.close();
}

}  // namespace verbena::nd
