// What a listener and the peer do to a connector, and how its connections end.
#include "nd/connector.hpp"

namespace verbena::nd {
namespace {

constexpr int kRoutingMilliseconds = 2000;
constexpr std::uint8_t kRetries = 7;  // For a receiver that is not ready, that means for ever.

bool is_ending(rdma_cm_event_type type) {
  return type == RDMA_CM_EVENT_DISCONNECTED || type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_UNREACHABLE ||
         type == RDMA_CM_EVENT_CONNECT_ERROR;
}

}  // namespace

Result<HRESULT> Connector::wait_in(Line& line, OVERLAPPED& overlapped) {
  VERBENA_TRY(require_idle());
  Line joining{this};
  VERBENA_TRY(step_.add(overlapped));
  place_in_line_ = joining.begin();
  line_ = &line;
  line.splice(line.end(), joining);
  offer_.reset();
  was_aborted_ = false;
  state_ = State::waiting;
  return ND_PENDING;
}

void Connector::leave_line() {
  if (line_ != nullptr) std::exchange(line_, nullptr)->erase(place_in_line_);
}

void Connector::take_request(ConnectionEvent& request) {
  leave_line();
  take_id(std::move(request.requested));
  note_offer(request, kMaxCallerData);
  state_ = State::requested;
  step_.complete(ND_SUCCESS);
}

void Connector::take_id(Owned<rdma_cm_id> id) {
  id_ = std::move(id);
  id_->context = static_cast<ConnectionHandler*>(this);
}

void Connector::note_offer(const ConnectionEvent& event, SIZE_T least_size) {
  offer_ = {{event.inbound_read_limit, event.outbound_read_limit},
            std::min(least_size, event.data_size),
            event.data_size,
            event.data};
}

void Connector::agree_on_read_limits() {
  ReadLimits& agreed = offer_->read_limits;
  agreed.inbound = std::min(agreed.inbound, endpoint_->read_limits().inbound);
  agreed.outbound = std::min(agreed.outbound, endpoint_->read_limits().outbound);
}

rdma_conn_param Connector::terms(const ReadLimits& limits, const void* data, SIZE_T size) const {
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
  } else if (is_ending(event.type)) {
    on_ending(event);
  } else if (event.type == RDMA_CM_EVENT_ESTABLISHED && state_ == State::accepting) {
    state_ = State::connected;
    step_.complete(ND_SUCCESS);
  }
}

Status Connector::on_event_while_connecting(const ConnectionEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return outcome_of("rdma_resolve_route", rdma_resolve_route(id_.get(), kRoutingMilliseconds));
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      rdma_conn_param request = terms(endpoint_->read_limits(), caller_data_.data(), caller_data_size_);
      return outcome_of("rdma_connect", rdma_connect(id_.get(), &request));
    }
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      note_offer(event, kMaxCalleeData);
      agree_on_read_limits();
      state_ = State::answered;
      step_.complete(ND_SUCCESS);
      return {};
    case RDMA_CM_EVENT_REJECTED:
      note_offer(event, kMaxCalleeData);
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
void Connector::on_ending(const ConnectionEvent& event) {
  const bool has_timed_out = event.status == -ETIMEDOUT;
  if (state_ == State::disconnecting) return end(has_timed_out ? ND_TIMEOUT : ND_SUCCESS);
  if (state_ == State::connected || state_ == State::deserted || event.type == RDMA_CM_EVENT_DISCONNECTED) {
    state_ = State::deserted;
    step_.complete(ND_SUCCESS);  // An Accept whose RTU was lost or overtaken.
    awaiting_end_.complete(ND_SUCCESS);
    return;
  }
  end(has_timed_out ? ND_TIMEOUT : ND_CONNECTION_ABORTED);
  was_aborted_ = true;
  offer_.reset();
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
  leave_line();
  drop_claim();
  id_.reset();
  state_ = State::idle;
  step_.complete(status);
  awaiting_end_.complete(status);
}

Status Connector::end_unless(const Status& done) noexcept {
  if (done) return {};
  end(status_for(done.error()));
  was_aborted_ = done.error().code() == ND_CONNECTION_ABORTED;
  offer_.reset();
  return done;
}

void Connector::cancel() {
  awaiting_end_.complete(ND_CANCELED);
  const bool is_under_way = state_ == State::waiting || state_ == State::connecting || state_ == State::accepting ||
                            state_ == State::disconnecting;
  if (is_under_way) end(ND_CANCELED);
}

void Connector::close() {
  end(ND_CANCELED);
  step_.close();
  awaiting_end_.close();
}

}  // namespace verbena::nd
