#include "agent/registry.hpp"

#include "os/random.hpp"

namespace verbena::agent {
namespace {

namespace protocol = fabric::protocol;
using Response = Registry::Response;

constexpr std::size_t kEventsInOneTurn = 64;
// What other hosts can make the agent hold for a process that is stopped or slow.
constexpr std::size_t kMaxBacklogFromPeers = 16384;

Response answer(int error) { return {protocol::Answer{.error = error}}; }

LeaseTable::Claim claim_of(const Member& member) {
  return member.is_ready ? LeaseTable::Claim::fresh : LeaseTable::Claim::restored;
}

}  // namespace

Registry::Registry(os::EventLoop& loop, config::Settings settings, fabric::SlotProbe slots,
                   std::function<void()> on_departure)
    : loop_(loop),
      settings_(std::move(settings)),
      slots_(std::move(slots)),
      on_departure_(std::move(on_departure)),
      addresses_(loop, settings_, [this] { broadcast(addresses()); }),
      leases_(os::random_bits()) {
  for (std::uint32_t slot = 0; slot < shm::kSlotCount; ++slot) {
    if (slots_.is_held(slot)) inherited_slots_.insert(slot);
  }
}

Result<std::unique_ptr<Registry>> Registry::create(os::EventLoop& loop, const config::Settings& settings,
                                                   std::function<void()> on_departure) {
  VERBENA_TRY_LET(slots, fabric::SlotProbe::create(settings.fabric_key()));
  std::unique_ptr<Registry> registry{new Registry{loop, settings, std::move(slots), std::move(on_departure)}};
  const auto on_expiry = [self = registry.get()] {
    self->router_.on_deadline(os::Clock::now());
    self->set_router_timer();
  };
  VERBENA_TRY_LET(timer, os::Timer::create(loop, on_expiry));
  registry->router_timer_ = std::move(timer);
  VERBENA_TRY_LET(poll_timer, os::Timer::create(loop, [self = registry.get()] { self->poll_slots(); }));
  registry->poll_timer_ = std::move(poll_timer);
  VERBENA_TRY_LET(retry_timer, os::Timer::create(loop, [self = registry.get()] { self->repeat_teardown_messages(); }));
  registry->retry_timer_ = std::move(retry_timer);
  if (!settings.is_networked()) return registry;
  VERBENA_TRY_LET(gateway, Gateway::create(registry->settings_, loop, *registry));
  registry->gateway_ = std::move(gateway);
  return registry;
}

Member* Registry::holder_of(std::uint32_t slot) const {
  const auto found = members_.find(slot);
  return found == members_.end() ? nullptr : found->second.get();
}

Member* Registry::find(shm::ProcessId id) const {
  Member* holder = holder_of(id.slot());
  return holder != nullptr && holder->id() == id ? holder : nullptr;
}

bool Registry::is_awaited(std::uint32_t slot) const { return inherited_slots_.contains(slot) && slots_.is_held(slot); }

bool Registry::lives(shm::ProcessId process) const {
  return holder_of(process.slot()) != nullptr ? find(process) != nullptr : is_awaited(process.slot());
}

Result<os::Fd> Registry::join(shm::ProcessId id, os::Fd process_file) {
  VERBENA_TRY_LET(sockets, fabric::Channel::socket_pair());
  VERBENA_TRY_LET(member, Member::create(id, std::move(process_file), std::move(sockets.first), loop_));
  if (Member* same = find(id)) dismiss(*same);
  if (Member* earlier = holder_of(id.slot())) {
    // One of the two lacks the slot's name, because another user had it.
    if (!earlier->has_died()) return Error{EBUSY, "slot {} is held", id.slot()};
    on_death(*earlier);
  }
  if (const auto kept = kept_notices_.extract(id.slot())) {
    for (const protocol::Message& notice : kept.mapped()) member->notify(notice);
  }
  share_outages_with(*(members_[id.slot()] = std::move(member)));
  return std::move(sockets.second);
}

void Registry::activate(Member& member) {
  inherited_slots_.erase(member.id().slot());
  member.notify(addresses());
  ++member.presence().multicast_epoch;  // Members of its groups may have died while no agent ran.
  for (const shm::ProcessId other : std::exchange(member.watched_peers, {})) {
    if (!lives(other)) member.notify(protocol::Death{other});
  }
  if (!member.activate([this, &member] { on_events_ready(member); })) dismiss(member);
}

void Registry::set_router_timer() {
  const auto deadline = router_.deadline();
  if (std::exchange(router_deadline_, deadline) != deadline && deadline) router_timer_->set(*deadline);
}

void Registry::on_events_ready(Member& member) {
  member.flush();
  std::vector<fabric::ReceivedMessage> messages;
  bool has_ended = false;
  while (messages.size() < kEventsInOneTurn) {
    auto received = member.events().receive(fabric::Channel::Wait::no);
    has_ended = !received && received.error().code() == EPIPE;
    if (!received) break;
    messages.push_back(std::move(*received));
  }
  reap_dead_members(&member);
  for (const fabric::ReceivedMessage& received : messages) route(received);
  if (has_ended) on_death(member);
}

void Registry::route(const fabric::ReceivedMessage& received) {
  if (const auto* datagram = std::get_if<fabric::ManagementDatagram>(&received.message)) {
    if (!outages_.is_down(fabric::device_of_qp1(outages_))) router_.send(*datagram, os::Clock::now());
  } else if (const auto* forwarded = std::get_if<protocol::Forwarded>(&received.message);
             forwarded != nullptr && gateway_) {
    gateway_->take_forwarded(*forwarded, received.tail);
  }
  set_router_timer();
}

std::unique_ptr<Member> Registry::remove(Member& member) {
  const std::uint32_t slot = member.id().slot();
  auto removed = std::move(members_.extract(slot).mapped());
  leases_.release_all(slot);
  if (groups_.leave_all(slot)) advance_multicast_epoch();
  on_departure_();
  return removed;
}

void Registry::dismiss(Member& member) { remove(member); }

void Registry::on_death(Member& member) {
  member.presence().life |= shm::Presence::kDied;
  const auto dead = remove(member);
  while (const auto received = dead->events().receive(fabric::Channel::Wait::no)) route(*received);
  inherited_slots_.erase(dead->id().slot());
  flush_outboxes(dead->id().slot(), dead->id());
  router_.forget(dead->id().slot());
  unassign_dead();
  announce_death(dead->id());
}

void Registry::reap_dead_members(const Member* except) {
  for (auto next = members_.begin(); next != members_.end();) {
    Member& member = *next++->second;
    if (&member != except && member.has_died()) on_death(member);
  }
}

void Registry::broadcast(const protocol::Message& notice) {
  for (const auto& [slot, member] : members_) member->notify(notice);
}

void Registry::advance_multicast_epoch() {
  for (const auto& [slot, member] : members_) ++member->presence().multicast_epoch;
}

bool Registry::deliver(std::uint32_t slot, const fabric::ManagementDatagram& datagram) {
  retries_.on_datagram(slot, datagram);
  Member* holder = holder_of(slot);
  const bool is_flooded = holder != nullptr && !owns(datagram.source) && holder->backlog() >= kMaxBacklogFromPeers;
  if (holder != nullptr && !is_flooded) holder->notify(datagram);
  if (holder != nullptr) return true;
  if (!is_awaited(slot)) return false;
  keep_notice(slot, datagram);
  return true;
}

Response Registry::serve(Member& member, fabric::ReceivedMessage& request) {
  if (member.is_ready) reap_dead_members(&member);
  if (const auto* share = std::get_if<protocol::ShareFile>(&request.message)) {
    if (!request.file) return answer(EMFILE);
    member.shared_files[share->number] = std::move(request.file);
    return {};
  }
  if (std::holds_alternative<protocol::ShareUdpPort>(request.message) && gateway_) {
    if (member.is_ready) return share_udp_port(member);
    reopen_udp_port(std::move(request.file));
    return {};
  }
  if (std::holds_alternative<protocol::OpenOutbox>(request.message)) {
    if (member.is_ready) return grant_outbox(member);
    has_unread_outboxes_ |= outboxes_.adopt(std::move(request.file));
    return {};
  }
  const auto serve_body = [&](const auto& body) {
    if constexpr (requires { this->serve(member, body); }) {
      return serve(member, body);
    } else {
      return answer(EPROTO);
    }
  };
  return std::visit(serve_body, request.message);
}

Response Registry::serve(Member&, const protocol::OpenProcessFile& request) {
  if (const Member* holder = holder_of(request.slot)) return {.file = holder->process_file()};
  return answer(is_awaited(request.slot) ? EAGAIN : ESRCH);
}

Response Registry::serve(Member& member, const protocol::UnshareFile& request) {
  member.shared_files.erase(request.number);
  return {};
}

Response Registry::serve(Member&, const protocol::OpenSharedFile& request) {
  if (const Member* owner = find(request.owner); owner != nullptr && owner->shared_files.contains(request.number)) {
    return {.file = owner->shared_files.at(request.number).get()};
  }
  return answer(is_awaited(request.owner.slot()) ? EAGAIN : ENOENT);
}

Response Registry::serve(Member& member, const protocol::EnterGroup& request) {
  const int error = groups_.enter(member.id().slot(), request);
  if (error == 0 && request.group.kind == fabric::GroupName::Kind::multicast) advance_multicast_epoch();
  return answer(error);
}

Response Registry::serve(Member& member, const protocol::LeaveGroup& request) {
  groups_.leave(member.id().slot(), request);
  if (request.group.kind == fabric::GroupName::Kind::multicast) advance_multicast_epoch();
  return {};
}

Response Registry::serve(Member& member, const protocol::ListGroup& request) {
  std::vector<std::uint32_t>& snapshot = member.group_snapshot;
  if (request.position == 0) snapshot = groups_.members_of(request.group);
  if (request.position > snapshot.size()) return {protocol::Members{.total = protocol::Members::kNoSnapshot}};
  protocol::Members page{.total = static_cast<std::uint32_t>(snapshot.size())};
  page.count = std::min<std::uint32_t>(page.total - request.position, page.members.size());
  std::copy_n(snapshot.begin() + request.position, page.count, page.members.begin());
  return {page};
}

Response Registry::respond(const LeaseTable::Outcome& outcome) const {
  const Member* rival = holder_of(outcome.holder_slot);
  return {protocol::Answer{outcome.error, rival != nullptr ? std::uint32_t(rival->presence().pid) : outcome.port}};
}

Response Registry::serve(Member& member, const protocol::Bind& request) {
  return respond(leases_.bind(member.id().slot(), request, claim_of(member)));
}

Response Registry::serve(Member& member, const protocol::Listen& request) {
  const auto outcome = leases_.listen(member.id().slot(), request, claim_of(member));
  router_.on_new_listener();
  return respond(outcome);
}

Response Registry::serve(Member& member, const protocol::Release& request) {
  leases_.release(member.id().slot(), request.handle);
  return {};
}

Response Registry::serve(Member& member, const protocol::WatchPeer& replayed) {
  member.watched_peers.push_back(replayed.process);
  return {};
}

Response Registry::serve(Member&, const fabric::GidTable& replayed) {
  addresses_.inherit(replayed);
  return {};
}

}  // namespace verbena::agent
