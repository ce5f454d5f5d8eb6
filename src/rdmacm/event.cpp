#include "rdmacm/event.hpp"

namespace verbena::rdmacm {
namespace {

std::unique_ptr<Event> make(rdma_cm_event_type type, int status = 0, ib_cm::Bytes private_data = {}) {
  auto event = std::make_unique<Event>(type, status);
  event->set_private_data(private_data);
  return event;
}

template <class Offer>
std::unique_ptr<Event> with_conn_param(std::unique_ptr<Event> event, const Offer& offer) {
  rdma_conn_param& param = event->param.conn;
  param.responder_resources = offer.responder_resources;
  param.initiator_depth = offer.initiator_depth;
  param.flow_control = offer.flow_control;
  param.rnr_retry_count = offer.rnr_retry_count;
  param.srq = offer.srq;
  param.qp_num = offer.qp_number;
  if constexpr (requires { offer.retry_count; }) param.retry_count = offer.retry_count;
  return event;
}

struct Translator {
  using Translation = std::unique_ptr<Event>;

  std::size_t header_size;

  Translation operator()(const ib_cm::Req& req) const {
    return with_conn_param(make(RDMA_CM_EVENT_CONNECT_REQUEST, 0, req.private_data.subspan(header_size)), req);
  }
  Translation operator()(const ib_cm::SidrReq& request) const {
    return make(RDMA_CM_EVENT_CONNECT_REQUEST, 0, request.private_data.subspan(header_size));
  }
  Translation operator()(const ib_cm::Rep& rep) const {
    return with_conn_param(make(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, rep.private_data), rep);
  }
  Translation operator()(const ib_cm::SidrRep& reply) const {
    if (reply.status != ib_cm::SidrStatus::success) {
      return make(RDMA_CM_EVENT_UNREACHABLE, static_cast<int>(reply.status), reply.private_data);
    }
    Translation event = make(RDMA_CM_EVENT_ESTABLISHED, 0, reply.private_data);
    event->param.ud.qp_num = reply.qp_number;
    event->param.ud.qkey = reply.qkey;
    return event;
  }
  Translation operator()(const ib_cm::Rej& rej) const {
    return make(RDMA_CM_EVENT_REJECTED, static_cast<int>(rej.reason), rej.private_data);
  }
  Translation operator()(const ib_cm::Timeout& timeout) const {
    const bool disconnecting = timeout.message == ib_cm::Timeout::Of::dreq;
    return make(disconnecting ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  }
  Translation operator()(const ib_cm::Rtu&) const { return make(RDMA_CM_EVENT_ESTABLISHED); }
  Translation operator()(const ib_cm::Established&) const { return make(RDMA_CM_EVENT_ESTABLISHED); }
  Translation operator()(const ib_cm::Dreq&) const { return make(RDMA_CM_EVENT_DISCONNECTED); }
  Translation operator()(const ib_cm::Drep&) const { return make(RDMA_CM_EVENT_DISCONNECTED); }
  Translation operator()(const ib_cm::TimewaitExit&) const { return make(RDMA_CM_EVENT_TIMEWAIT_EXIT); }
  Translation operator()(const ib_cm::Mra&) const { return nullptr; }
  Translation operator()(const ib_cm::Lap&) const { return nullptr; }
  Translation operator()(const ib_cm::Apr&) const { return nullptr; }
};

}  // namespace

// Both members of `param` start with these two fields.
void Event::set_private_data(ib_cm::Bytes bytes) {
  param.ud = {};
  if (bytes.empty()) return;
  std::ranges::copy(bytes, private_data.begin());
  param.ud.private_data = private_data.data();
  param.ud.private_data_len = static_cast<std::uint8_t>(bytes.size());
}

std::unique_ptr<Event> translate(const ib_cm::Event& event, std::size_t header_size) {
  return std::visit(Translator{header_size}, event);
}

}  // namespace verbena::rdmacm
