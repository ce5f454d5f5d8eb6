#include <infiniband/ib.h>

#include "rdmacm/id.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::rdmacm {
namespace {

// Linux's is a setting, 1024 by default. Requests come faster here, and one that is dropped costs its sender 4 s.
constexpr int kMaxBacklog = 16384;

}  // namespace

Status Id::listen(int backlog) {
  VERBENA_TRY(lock_in({Phase::idle, Phase::bound}, "the id is listening already, or has a destination"));
  if (!port_) VERBENA_TRY(bind(SocketAddress::wildcard(AF_INET)));
  fabric::ManagementPort::Listener listener{.service_id = wire::rdma_cm_service_id(port_space_, source_.port)};
  if (header_size() != 0) listener.binding = port_.handle();
  VERBENA_TRY_LET(access, lock());
  VERBENA_TRY_LET(service, access.listen(handle_, listener, request_filter()));
  service_ = std::move(service);
  backlog_ = backlog > 0 ? std::min(backlog, kMaxBacklog) : kMaxBacklog;
  phase_ = Phase::listening;
  return {};
}

Status Id::check_synchronous_listener() {
  VERBENA_TRY(lock_in({Phase::listening}, "the id is not listening"));
  if (!synchronous_) return Error{EINVAL, "the id has an event channel, and its requests arrive there"};
  return {};
}

std::size_t Id::header_size() const { return source_.family == AF_IB ? 0 : wire::kRdmaCmHeaderSize; }

cm::Machine::Filter Id::request_filter() const {
  if (header_size() == 0) return [](ib_cm::Bytes) { return true; };
  return [bound = source_.address, ipv6_only = options_.ipv6_only.value_or(false)](ib_cm::Bytes private_data) {
    const auto header = wire::decode_rdma_cm_header(private_data);
    if (!header) return false;
    if (!bound.is_unspecified()) return header->destination == bound;
    return header->destination.is_ipv4() ? bound.is_ipv4() || !ipv6_only : !bound.is_ipv4();
  };
}

void Id::on_request(cm::Access& access, const cm::Notice& notice) {
  const ib_cm::Event request = notice.event();
  std::unique_ptr<Id> requested{new Id{runtime_, nullptr, ps, qp_type}};
  if (!requested->describe_request(*this, request)) return access.destroy(notice.id);
  if (unfetched_requests_ >= backlog_) {
    // A REQ is repeated, and may find room then. A SIDR_REQ is refused.
    return requested->is_datagram() ? access.destroy(notice.id) : access.machine().discard(notice.id);
  }
  if (!requested->is_datagram() && !access.send(notice.id, kPatienceIfAsked)) return access.destroy(notice.id);
  requested->handle_ = notice.id;
  access.adopt(notice.id, *requested);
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
  qp_type = req != nullptr ? req->qp_type : IBV_QPT_UD;
  if (listener.qp_type != qp_type && listener.qp_type != ibv_qp_type{}) return Error{EINVAL, "another type of QP"};

  port_space_ = listener.port_space_;
  if (listener.header_size() == 0) {
    source_ = listener.source_;
    source_.address = cm::address_of(path.local);
    destination_ = {.family = AF_IB, .address = cm::address_of(path.remote), .port_space = port_space_};
  } else {
    const ib_cm::Bytes data = req != nullptr ? req->private_data : std::get<ib_cm::SidrReq>(request).private_data;
    VERBENA_TRY_LET(header, wire::decode_rdma_cm_header(data));
    source_ = SocketAddress::of(header.destination, listener.source_.port);
    destination_ = SocketAddress::of(header.source, header.source_port);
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
  publish_addresses();
  if (req != nullptr) remote_ece_ = req->ece;
  set_path(path, req != nullptr ? req->mtu : runtime_.mtu());
  phase_ = Phase::requested;
  return {};
}

Status Id::accept(const rdma_conn_param* parameters) {
  VERBENA_TRY(lock_in({Phase::requested}, "the id has no request to accept: it is answered, or the peer has given up"));
  const std::size_t room = is_datagram() ? ib_cm::SidrRep::kMaxPrivateData : ib_cm::Rep::kMaxPrivateData;
  VERBENA_TRY_LET(terms, checked(parameters, room));
  const ib_cm::Bytes private_data = bytes_at(terms.private_data, terms.private_data_len);
  if (!is_datagram()) VERBENA_TRY(ready_qp(&terms));

  const auto send = [&]() -> Status {
    VERBENA_TRY_LET(access, lock());
    const ibv_ece ece{remote_ece_.vendor_id, local_ece_.options};  // The answer names the vendor that was asked for.
    const ib_cm::SidrRep sidr{.qp_number = terms.qp_num, .qkey = RDMA_UDP_QKEY, .private_data = private_data};
    const ib_cm::Rep rep{.qp_number = terms.qp_num,
                         .responder_resources = terms.responder_resources,
                         .initiator_depth = terms.initiator_depth,
                         .rnr_retry_count = terms.rnr_retry_count,
                         .flow_control = terms.flow_control != 0,
                         .srq = terms.srq != 0,
                         .ece = ece,
                         .private_data = private_data};
    VERBENA_TRY(access.send(handle_, is_datagram() ? ib_cm::Message{sidr} : rep));
    phase_ = Phase::connecting_or_connected;
    return {};
  };
  const Status sent = send();
  if (!sent) VERBENA_TRY(fail_qp());
  return sent;
}

Status Id::reject(ib_cm::RejectReason reason, ib_cm::Bytes private_data) {
  VERBENA_TRY_LET(access, lock());
  const ib_cm::SidrRep sidr{.status = ib_cm::SidrStatus::rejected, .private_data = private_data};
  const Status sent = access.send(
      handle_, is_datagram() ? ib_cm::Message{sidr} : ib_cm::Rej{.reason = reason, .private_data = private_data});
  // Of two requests that cross, the peer may already have withdrawn the one that a library rejects.
  return !sent && phase_ == Phase::finished ? sent.error().as_answer() : sent;
}

}  // namespace verbena::rdmacm
