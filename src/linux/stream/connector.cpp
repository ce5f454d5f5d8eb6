#include "linux/stream/connector.hpp"

#include <fcntl.h>

#include "linux/stream/eligibility.hpp"
#include "linux/stream/engine.hpp"

namespace verbena::stream {
namespace {

constexpr int kResolveMilliseconds = 2000;
constexpr std::uint8_t kMostRetries = 7;
// 2 s for each try. A peer in a debugger keeps its TCP connection, and should not soon lose its queue pair.
constexpr std::uint8_t kAckTimeout = 19;
constexpr int kRejectedByConsumer = 28;
constexpr std::uint16_t kFirstUnprivilegedPort = 1024;
// A queue pair is kept this long after leaving, so that the peer's requests in flight do not fail.
constexpr auto kLinger = std::chrono::seconds{1};

Reason reason_for(const Status& failure) {
  return failure.error().code() == ENOBUFS ? Reason::at_cap : Reason::no_resources;
}

}  // namespace

Result<std::unique_ptr<Connector>> Connector::open(int thread_epoll) {
  rdma_event_channel* channel = rdma_create_event_channel();
  VERBENA_TRY(checked("rdma_create_event_channel", channel));
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  return std::unique_ptr<Connector>{new Connector{channel, thread_epoll}};
}

Connector::~Connector() {
  attempts_.clear();
  listeners_.clear();
  rdma_destroy_event_channel(channel_);
}

void Connector::after_fork_in_child() { os::Fd{channel_->fd}.reset(); }

void Connector::refuse(const Offer& offer, Reason why, bool is_final) {
  const GlobalLock lock;
  if (offer.is_open()) offer.connection->note_refusal(why, is_final);
}

// Not in RDMA_PS_TCP, where the program may use the same port itself.
Result<Connector::Id> Connector::create_id() {
  rdma_cm_id* id = nullptr;
  VERBENA_TRY(checked("rdma_create_id", rdma_create_id(channel_, &id, nullptr, RDMA_PS_IB)));
  return Id{id};
}

void Connector::handle_offer(const Offer& offer) {
  if (!(offer.is_active_side ? listen(offer) : resolve(offer))) refuse(offer, Reason::no_resources);
}

Status Connector::listen(const Offer& offer) {
  const IpEndpoint& local = offer.endpoints.local;
  if (!listeners_.contains(local)) {
    VERBENA_TRY_LET(id, create_id());
    SocketAddress address = SocketAddress::of({local.address, local.port, scope_of(local.address)});
    VERBENA_TRY(checked("rdma_bind_addr", rdma_bind_addr(id.get(), &address.any)));
    VERBENA_TRY(checked("rdma_listen", rdma_listen(id.get(), 0)));
    listeners_[local].id = std::move(id);
  }
  listeners_[local].offers.push_back(offer);
  const GlobalLock lock;
  if (offer.is_open()) offer.connection->note_listening();
  return {};
}

Status Connector::resolve(const Offer& offer) {
  VERBENA_TRY_LET(id, create_id());
  // The source is the server's own port, which all its connections share. An ephemeral one might be the very port on
  // which the next client has to listen.
  int shares_port = 1;
  VERBENA_TRY(checked("rdma_set_option", rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR,
                                                         &shares_port, sizeof shares_port)));
  const auto& [local, peer] = offer.endpoints;
  const std::uint32_t scope = scope_of(local.address);
  SocketAddress from = SocketAddress::of({local.address, std::max(local.port, kFirstUnprivilegedPort), scope});
  SocketAddress to = SocketAddress::of({peer.address, peer.port, scope});
  rdma_cm_id* const name = id.get();
  VERBENA_TRY(checked("rdma_resolve_addr", rdma_resolve_addr(name, &from.any, &to.any, kResolveMilliseconds)));
  attempts_[name] = {std::move(id), offer};
  return {};
}

void Connector::take_events() {
  for (rdma_cm_event* fetched = nullptr; rdma_get_cm_event(channel_, &fetched) == 0;) {
    Event event{fetched->event, fetched->status, fetched->id};
    const rdma_conn_param& parameters = fetched->param.conn;
    if (parameters.private_data != nullptr && parameters.private_data_len >= sizeof event.private_data) {
      std::memcpy(&event.private_data, parameters.private_data, sizeof event.private_data);
    }
    rdma_ack_cm_event(fetched);
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      on_request(event);
    } else if (const auto known = attempts_.find(event.id); known != attempts_.end() && !known->second.is_over) {
      if (const Status advanced = advance(known->second, event); !advanced)
        fail_attempt(known->second, reason_for(advanced));
    }
  }
}

std::optional<Offer> Connector::take_offer(const tcp::Endpoints& endpoints) {
  const auto listener = listeners_.find(endpoints.local);
  if (listener == listeners_.end()) return std::nullopt;
  std::vector<Offer>& offers = listener->second.offers;
  const GlobalLock lock;
  const auto found =
      std::ranges::find_if(offers, [&](const Offer& offer) { return offer.endpoints == endpoints && offer.is_open(); });
  if (found == offers.end()) return std::nullopt;
  const Offer offer = *found;
  offers.erase(found);
  return offer;
}

void Connector::on_request(const Event& event) {
  Id id{event.id};
  tcp::Endpoints named = tcp::Endpoints::of(*rdma_get_local_addr(event.id), *rdma_get_peer_addr(event.id));
  named.peer.port = event.private_data.tcp_port.get();
  const auto offer = event.private_data.magic.get() == PrivateData::kRequest ? take_offer(named) : std::nullopt;
  if (!offer) {
    rdma_reject(event.id, nullptr, 0);
    return;
  }
  Attempt& attempt = attempts_[event.id] = {std::move(id), *offer};
  if (const Status accepted = connect_or_accept(attempt, &event.private_data); !accepted)
    fail_attempt(attempt, reason_for(accepted));
}

Status Connector::advance(Attempt& attempt, const Event& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return checked("rdma_resolve_route", rdma_resolve_route(event.id, kResolveMilliseconds));
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return connect_or_accept(attempt, nullptr);
    case RDMA_CM_EVENT_ESTABLISHED:
      if (!attempt.offer.is_active_side) {
        if (event.private_data.magic.get() != PrivateData::kReply) return Error{EPROTO, "the peer is no switch"};
        const GlobalLock lock;
        attempt.link->set_peer(event.private_data);
      }
      establish(attempt);
      break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR: fail_attempt(attempt, Reason::outside_fabric); break;
    case RDMA_CM_EVENT_REJECTED:
      fail_attempt(attempt, event.status == kRejectedByConsumer ? Reason::declined : Reason::no_switch);
      break;
    case RDMA_CM_EVENT_UNREACHABLE:
      refuse(attempt.offer, Reason::no_switch, !attempt.offer.is_active_side);  // A silent host is asked only once.
      fail_attempt(attempt, Reason::no_switch);
      break;
    case RDMA_CM_EVENT_ADDR_CHANGE: break;  // The queue pair fails, if that matters.
    default: fail_attempt(attempt, Reason::declined);
  }
  return {};
}

// Creates the link, and sends the request, or the reply to `request`.
Status Connector::connect_or_accept(Attempt& attempt, const PrivateData* request) {
  rdma_cm_id* const id = attempt.id.get();
  if (Engine::current() == nullptr) VERBENA_TRY(Engine::open(id->verbs, thread_epoll_));
  LinkResources& resources = Engine::current()->resources();
  if (resources.pd()->context != id->verbs) return Error{EXDEV, "the process's links are on another device"};
  std::uint8_t ack_timeout = kAckTimeout;
  rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, sizeof ack_timeout);
  attempt.link = std::make_unique<Link>(resources);
  if (request != nullptr) attempt.link->set_peer(*request);
  VERBENA_TRY(attempt.link->open(id));

  const std::uint64_t magic = request != nullptr ? PrivateData::kReply : PrivateData::kRequest;
  const PrivateData private_data = attempt.link->private_data(magic, attempt.offer.endpoints.local.port);
  // No READ is ever made, but the CM grants remote write access only to an end that has responder resources.
  rdma_conn_param parameters{.private_data = &private_data,
                             .private_data_len = sizeof private_data,
                             .responder_resources = 1,
                             .initiator_depth = 1,
                             .retry_count = kMostRetries,
                             .rnr_retry_count = kMostRetries};
  return request != nullptr ? checked("rdma_accept", rdma_accept(id, &parameters))
                            : checked("rdma_connect", rdma_connect(id, &parameters));
}

void Connector::establish(Attempt& attempt) {
  const GlobalLock lock;
  const Offer& offer = attempt.offer;
  if (offer.is_open()) offer.connection->attach(*attempt.link, offer.endpoints, offer.is_active_side);
  if (attempt.link->connection == nullptr) attempt.link->leave();
}

void Connector::fail_attempt(Attempt& attempt, Reason why) {
  refuse(attempt.offer, why);
  attempt.is_over = true;
  const GlobalLock lock;
  if (attempt.link) attempt.link->fail();
}

bool Connector::is_needed(Attempt& attempt, os::Instant now) {
  const Link* link = attempt.link.get();
  if (link != nullptr && link->connection != nullptr) return true;
  if (attempt.is_over) return false;
  if (attempt.offer.is_open()) return true;
  if (link == nullptr || link->has_failed() || link->peer_has_left()) return false;
  if (!attempt.expiry) attempt.expiry = now + kLinger;
  return now < *attempt.expiry;
}

std::optional<os::Instant> Connector::reap() {
  std::vector<decltype(listeners_)::node_type> idle_listeners;
  std::vector<decltype(attempts_)::node_type> idle_attempts;
  idle_listeners.reserve(listeners_.size());
  idle_attempts.reserve(attempts_.size());
  std::optional<os::Instant> next;
  const os::Instant now = os::Clock::now();
  const GlobalLock lock;  // Declared last, so that the idle ones are destroyed without it.
  for (auto each = listeners_.begin(); each != listeners_.end();) {
    const auto listener = each++;
    std::erase_if(listener->second.offers, [](const Offer& offer) { return !offer.is_open(); });
    if (listener->second.offers.empty()) idle_listeners.push_back(listeners_.extract(listener));
  }
  for (auto each = attempts_.begin(); each != attempts_.end();) {
    const auto attempt = each++;
    if (!is_needed(attempt->second, now)) {
      idle_attempts.push_back(attempts_.extract(attempt));
    } else if (const auto expiry = attempt->second.expiry) {
      next = std::min(next.value_or(*expiry), *expiry);
    }
  }
  return next;
}

}  // namespace verbena::stream
