#include <infiniband/ib.h>

#include "rdmacm/id.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::rdmacm {
namespace {

// Linux's is a setting, 1024 by default. Requests come faster here, and one that is dropped costs its sender 4 s.
constexpr int kMaxBacklog = 16384;
constexpr std::uint8_t kMostHops = 0xff;

}  // namespace

Status Id::listen(int backlog) {
  VERBENA_TRY(lock_in({State::idle, State::bound}, "the id is listening already, or has a destination"));
  if (source_.family == AF_UNSPEC) VERBENA_TRY(bind(CmAddress::wildcard(AF_INET)));
  fabric::ManagementPort::Listener listener{.service_id = wire::rdma_cm_service_id(port_space_, source_.port)};
  VERBENA_TRY(publish_addresses());
  VERBENA_TRY_LET(locked, lock());
  if (header_size() != 0) listener.binding = port_.handle();
  VERBENA_TRY_LET(service, locked.listen(handle_, listener, request_filter()));
  service_ = std::move(service);
  backlog_ = backlog > 0 ? std::min(backlog, kMaxBacklog) : kMaxBacklog;
  state_ = State::listening;
  return {};
}

Status Id::check_synchronous_listener() {
  VERBENA_TRY(lock_in({State::listening}, "the id is not listening"));
  if (!synchronous_) return Error{EINVAL, "the id has an event channel, and its requests arrive there"};
  return {};
}

std::size_t Id::header_size() const { return source_.family == AF_IB ? 0 : wire::kRdmaCmHeaderSize; }

cm::Machine::Filter Id::request_filter() const {
  if (header_size() == 0) return [](ib_cm::Bytes) { return true; };
  return [bound = source_.address, af_only = options_.af_only.value_or(false)](ib_cm::Bytes private_data) {
    const auto header = wire::decode_rdma_cm_header(private_data);
    if (!header) return false;
    if (!bound.is_unspecified()) return header->destination == bound;
    return !af_only || header->destination.is_ipv4() == bound.is_ipv4();
  };
}

void Id::on_request(cm::LockedManager& locked, const cm::QueuedEvent& queued) {
  const ib_cm::Event request = queued.event();
  std::unique_ptr<Id> requested{new Id{runtime_, nullptr, ps, qp_type}};
  if (!requested->describe_request(*this, request)) return locked.destroy(queued.id);
  if (unfetched_requests_ >= backlog_) {
    // A REQ is repeated, and may find room then. A SIDR_REQ is refused.
    return requested->is_datagram() ? locked.destroy(queued.id) : locked.machine().discard(queued.id);
  }
  if (!requested->is_datagram() && !locked.send(queued.id, kDeferredMra)) return locked.destroy(queued.id);
  requested->handle_ = queued.id;
  locked.adopt(queued.id, *requested);
  std::unique_ptr<Event> announcement = translate(request, header_size());
  announcement->id = requested.get();
  announcement->listen_id = this;
  post(std::move(announcement));
  ++unfetched_requests_;
  static_cast<void>(requested.release());  // It is the event's now, and the program's once that is fetched.
}

Status Id::describe_request(const Id& listener, const ib_cm::Event& request) {
  const auto* req = std::get_if<ib_cm::Req>(&request);
  const ib_cm::Path& path = req != nullptr ? req->primary : std::get<ib_cm::SidrReq>(request).path;
  transport_ = req != nullptr ? req->qp_type : IBV_QPT_UD;
  if (listener.transport_ != transport_ && listener.transport_ != ibv_qp_type{})
    return Error{EINVAL, "another type of QP"};

  port_space_ = listener.port_space_;
  if (listener.header_size() == 0) {
    source_ = listener.source_;
    source_.address = cm::address_of(path.local);
    destination_ = {.family = AF_IB, .address = cm::address_of(path.remote)};
  } else {
    const ib_cm::Bytes data = req != nullptr ? req->private_data : std::get<ib_cm::SidrReq>(request).private_data;
    VERBENA_TRY_LET(header, wire::decode_rdma_cm_header(data));
    source_ = CmAddress::of(header.destination, listener.source_.port);
    destination_ = CmAddress::of(header.source, header.source_port);
  }
  const IpAddress& bound = listener.source_.address;
  if (bound.is_unspecified() ? !runtime_.adapter().addresses->owns(source_.address) : bound != source_.address) {
    return Error{EADDRNOTAVAIL, "another address"};
  }
  // The program is to see the address that the request came from, and no stranger may steer the QP elsewhere.
  if (const IpAddress sender = cm::address_of(path.remote); !runtime_.adapter().addresses->owns(sender)) {
    const bool is_true = destination_.address == sender && source_.address == cm::address_of(path.local);
    if (!is_true || (req != nullptr && req->alternate)) return Error{EINVAL, "addresses that are not the packet's"};
  }
  VERBENA_TRY_LET(device, listener.device_ != nullptr ? listener.device_ : runtime_.device_for_addresses());
  VERBENA_TRY(check_link_layer());
  device_ = device;
  if (req != nullptr) {
    remote_ece_ = req->ece;
    asked_depths_ = {req->responder_resources, req->initiator_depth};
    mtu_ = req->mtu;
    path_ = path;
    if (runtime_.is_on_ethernet()) path_.hop_limit = kMostHops;  // Linux does not take the requester's word for it.
  }
  state_ = State::requested;
  is_unaccepted_ = true;
  return {};
}

// False, with the id destroyed, if its device has gone or is exhausted.
bool Id::publish_request() {
  if (!publish_addresses()) {
    static_cast<void>(destroy());
    return false;
  }
  if (!is_datagram()) publish_route();
  return true;
}

Status Id::accept(const rdma_conn_param* parameters) {
  VERBENA_TRY(held_device());
  if (parameters == nullptr && qp == nullptr) return no_qp_named();
  VERBENA_TRY_LET(param, checked(parameters));
  ibv_ece ece{};
  {
    VERBENA_TRY_HOLD(lock());
    if (state_ == State::finished && !is_datagram()) return request_has_ended();
    const Depths asked = asked_depths_.value_or(Depths{});
    const cm::Adapter& adapter = runtime_.adapter();
    if (param.responder_resources == RDMA_MAX_RESP_RES) {
      param.responder_resources = std::min(asked.responder_resources, adapter.max_responder_resources);
    }
    if (param.initiator_depth == RDMA_MAX_INIT_DEPTH) {
      param.initiator_depth = std::min(asked.initiator_depth, adapter.max_initiator_depth);
    }
    ece = {remote_ece_.vendor_id, local_ece_.options};  // The answer names the vendor that was asked for.
  }
  if (qp_type != IBV_QPT_UD) VERBENA_TRY(ready_qp(&param));

  const auto send = [&]() -> Status {
    const ib_cm::Bytes private_data = bytes_at(param.private_data, param.private_data_len);
    const ib_cm::SidrRep sidr{.qp_number = param.qp_num, .qkey = RDMA_UDP_QKEY, .private_data = private_data};
    const ib_cm::Rep rep{.qp_number = param.qp_num,
                         .responder_resources = param.responder_resources,
                         .initiator_depth = param.initiator_depth,
                         .rnr_retry_count = param.rnr_retry_count,
                         .flow_control = param.flow_control != 0,
                         .srq = param.srq != 0,
                         .ece = ece,
                         .private_data = private_data};
    VERBENA_TRY_LET(locked, lock());
    const Status sent = answer(locked, is_datagram() ? ib_cm::Message{sidr} : rep);
    const std::size_t room = is_datagram() ? ib_cm::SidrRep::kMaxPrivateData : ib_cm::Rep::kMaxPrivateData;
    if (private_data.size() > room) return too_much_private_data(private_data.size(), room);
    VERBENA_TRY(sent);
    state_ = State::connecting_or_connected;
    is_unaccepted_ = false;
    asked_depths_.reset();
    return {};
  };
  const Status sent = send();
  if (!sent) static_cast<void>(fail_qp());
  return sent;
}

// As on Linux, an answer that cannot be sent rejects the peer, so there is no second try.
Status Id::answer(cm::LockedManager& locked, const ib_cm::Message& message) {
  const Status sent = locked.send(handle_, message);
  if (!sent) static_cast<void>(send_rejection(locked, ib_cm::RejectReason::consumer, {}));
  return sent;
}

Status Id::reject(ib_cm::RejectReason reason, ib_cm::Bytes private_data) {
  VERBENA_TRY_LET(locked, lock());
  if (state_ == State::finished) return request_has_ended();
  return send_rejection(locked, reason, private_data);
}

Status Id::send_rejection(cm::LockedManager& locked, ib_cm::RejectReason reason, ib_cm::Bytes private_data) {
  const std::size_t room = is_datagram() ? ib_cm::SidrRep::kMaxPrivateData : ib_cm::Rej::kMaxPrivateData;
  if (private_data.size() > room) return too_much_private_data(private_data.size(), room);
  if (cm::awaits_rep(locked.machine().state(handle_))) {
    // The peer's id is not known yet, and only the REJ of a destroyed id finds it without.
    locked.destroy(std::exchange(handle_, locked.create(*this)));
  } else {
    const ib_cm::SidrRep sidr{.status = ib_cm::SidrStatus::rejected, .private_data = private_data};
    const ib_cm::Rej rej{.reason = reason, .private_data = private_data};
    VERBENA_TRY(locked.send(handle_, is_datagram() ? ib_cm::Message{sidr} : rej));
  }
  state_ = State::finished;
  return {};
}

}  // namespace verbena::rdmacm
