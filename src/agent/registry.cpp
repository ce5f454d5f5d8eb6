#include "agent/registry.hpp"

#include "os/random.hpp"

namespace verbena::agent {
namespace {

constexpr std::size_t kEventsInOneTurn = 64;
// How many notices other hosts can make the agent queue for a process that is stopped or slow.
constexpr std::size_t kMaxBacklogFromPeers = 16384;

LeaseTable::Claim claim_of(const Member& member) {
  return member.is_ready ? LeaseTable::Claim::fresh : LeaseTable::Claim::restored;
}

}  // namespace

Registry::Registry(os::EventLoop& loop, config::Settings settings, const fabric::Rendezvous& rendezvous,
                   std::function<void()> on_departure)
    : loop_(loop),
      settings_(std::move(settings)),
      on_departure_(std::move(on_departure)),
      recovery_(members_, rendezvous, [this](std::uint32_t slot) { on_slot_freed(slot); }),
      leases_(os::random_bits()) {}

Result<std::unique_ptr<Registry>> Registry::create(os::EventLoop& loop, const config::Settings& settings,
                                                   const fabric::Rendezvous& rendezvous,
                                                   std::function<void()> on_departure) {
  std::unique_ptr<Registry> registry{new Registry{loop, settings, rendezvous, std::move(on_departure)}};
  VERBENA_TRY(registry->open());
  return registry;
}

Status Registry::open() {
  const auto on_expiry = [this] {
    router_.on_deadline(os::Clock::now());
    set_router_timer();
  };
  VERBENA_TRY_SET(router_timer_, os::Timer::create(loop_, on_expiry));
  VERBENA_TRY(recovery_.open(loop_));
  VERBENA_TRY(outboxes_.open(loop_));
  if (!settings_.is_networked()) return {};
  announcer_.follow(addresses());
  Gateway::Handlers handlers{[this] { reap_dead_members(nullptr); }, std::bind_front(&Registry::on_arrival, this)};
  return gateway_.emplace(settings_, loop_, members_, recovery_, std::move(handlers)).open();
}

void Registry::resume_service() {
  if (gateway_) gateway_->start_receiving();
  outboxes_.flush_adopted();
  recovery_.poll_slots();
}

void Registry::end_service() const {
  if (gateway_) gateway_->release_port();
}

Result<os::Fd> Registry::join(shm::ProcessId id, os::Fd process_file) {
  VERBENA_TRY_LET(sockets, fabric::Channel::create_pair());
  VERBENA_TRY_LET(member, Member::create(id, std::move(process_file), std::move(sockets.first), loop_));
  if (Member* same = find(id)) remove(*same);
  if (Member* earlier = members_.holder_of(id.slot())) {
    // Two live processes can choose one slot only if another user held its name, so that one of them went without.
    if (!earlier->has_died()) return Error{EBUSY, "slot {} is held", id.slot()};
    on_death(*earlier);
  }
  recovery_.hand_over_notices(*member);
  admin_.share_outages_with(*(members_.by_slot[id.slot()] = std::move(member)));
  return std::move(sockets.second);
}

void Registry::activate(Member& member) {
  recovery_.stop_awaiting(member.id().slot());
  addresses_.tell(member);
  ++member.presence().multicast_epoch;  // Members of its groups may have died while no agent ran.
  for (const shm::ProcessId other : std::exchange(member.watched_peers, {})) {
    if (!recovery_.is_alive(other)) member.notify(protocol::Death{other});
  }
  if (!member.activate([this, &member] { on_events_ready(member); })) remove(member);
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
  if (const auto* datagram = std::get_if<ManagementDatagram>(&received.message)) {
    if (!admin_.is_qp1_down()) router_.send(*datagram, os::Clock::now());
  } else if (const auto* forwarded = std::get_if<protocol::Forwarded>(&received.message);
             forwarded != nullptr && gateway_) {
    gateway_->take_forwarded(*forwarded, received.tail);
  }
  set_router_timer();
}

std::unique_ptr<Member> Registry::remove(Member& member) {
  const std::uint32_t slot = member.id().slot();
  auto removed = std::move(members_.by_slot.extract(slot).mapped());
  leases_.release_all(slot);
  announcer_.follow(leases_);
  addresses_.forget_unused();
  if (groups_.leave_all(slot)) advance_multicast_epoch();
  on_departure_();
  return removed;
}

void Registry::on_death(Member& member) {
  member.presence().life |= shm::Presence::kDied;
  const auto dead = remove(member);
  while (const auto received = dead->events().receive(fabric::Channel::Wait::no)) route(*received);
  recovery_.stop_awaiting(dead->id().slot());
  on_slot_freed(dead->id().slot(), dead->id());
  router_.forget(dead->id().slot());
  recovery_.announce_death(dead->id());
  admin_.on_death(*dead);
}

void Registry::on_slot_freed(std::uint32_t slot, shm::ProcessId announced) {
  outboxes_.flush(slot, announced);
  if (gateway_) gateway_->unassign_dead();
}

void Registry::reap_dead_members(const Member* except) {
  for (auto next = members_.by_slot.begin(); next != members_.by_slot.end();) {
    Member& member = *next++->second;
    if (&member != except && member.has_died()) on_death(member);
  }
}

void Registry::advance_multicast_epoch() {
  for (const auto& [slot, member] : members_.by_slot) ++member->presence().multicast_epoch;
}

bool Registry::deliver(std::uint32_t slot, const ManagementDatagram& datagram) {
  outboxes_.on_datagram(slot, datagram);
  Member* holder = members_.holder_of(slot);
  if (holder == nullptr) {
    if (!recovery_.is_awaited(slot)) return false;
    recovery_.keep_notice(slot, datagram);
  } else if (owns(datagram.source) || holder->backlog() < kMaxBacklogFromPeers) {
    holder->notify(datagram);
  }
  return true;
}

void Registry::on_arrival(const ManagementDatagram& datagram) {
  // Answering after the last process has gone could let the network keep the agent from leaving.
  if ((is_empty() && is_sending()) || admin_.is_qp1_down()) return;
  router_.receive(datagram, os::Clock::now());
  set_router_timer();
}

std::optional<Response> Registry::serve_admin(const protocol::Message& request) {
  if (std::holds_alternative<protocol::NextProcess>(request)) reap_dead_members(nullptr);
  if (const auto* wanted = std::get_if<protocol::OpenSharedFile>(&request)) return open_shared_file(*wanted);
  return admin_.serve(request);
}

Response Registry::serve(Member& member, fabric::ReceivedMessage& request) {
  if (member.is_ready) reap_dead_members(&member);
  if (const auto* share = std::get_if<protocol::ShareFile>(&request.message)) {
    const bool is_crowded = static_cast<std::uint64_t>(request.file.get()) > os::descriptor_limit() / 4;
    if (!request.file || (share->is_spare != 0 && is_crowded)) return Response::of(EMFILE);
    member.shared_files[share->number] = std::move(request.file);
    return {};
  }
  if (std::holds_alternative<protocol::ShareUdpPort>(request.message) && gateway_) {
    if (member.is_ready) return gateway_->share_port(member.id(), addresses());
    gateway_->reopen_port(std::move(request.file), addresses());
    return {};
  }
  if (std::holds_alternative<protocol::OpenOutbox>(request.message)) {
    if (member.is_ready) {
      const auto file = outboxes_.grant(member.id(), members_.by_slot.size());
      return file ? Response{.file = *file} : Response::of(file.error().code());
    }
    outboxes_.adopt(std::move(request.file));
    return {};
  }
  const auto serve_body = [&](const auto& body) {
    if constexpr (requires { this->serve(member, body); }) {
      return serve(member, body);
    } else {
      return Response::of(EPROTO);
    }
  };
  return std::visit(serve_body, request.message);
}

Response Registry::serve(Member&, const protocol::OpenProcessFile& request) {
  if (const Member* holder = members_.holder_of(request.slot)) return {.file = holder->process_file()};
  return Response::of(recovery_.is_awaited(request.slot) ? EAGAIN : ESRCH);
}

Response Registry::serve(Member& member, const protocol::UnshareFile& request) {
  member.shared_files.erase(request.number);
  return {};
}

Response Registry::open_shared_file(const protocol::OpenSharedFile& request) const {
  if (const Member* owner = find(request.owner); owner != nullptr && owner->shared_files.contains(request.number)) {
    return {.file = owner->shared_files.at(request.number).get()};
  }
  return Response::of(recovery_.is_awaited(request.owner.slot()) ? EAGAIN : ENOENT);
}

Response Registry::serve(Member& member, const protocol::EnterGroup& request) {
  const int error = groups_.enter(member.id().slot(), request);
  if (error == 0 && request.group.kind == fabric::GroupName::Kind::multicast) advance_multicast_epoch();
  return Response::of(error);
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
  const Member* holder = members_.holder_of(outcome.holder_slot);
  return Response::of(outcome.error, holder != nullptr ? holder->presence().pid : outcome.port);
}

Response Registry::serve(Member& member, const protocol::Bind& request) {
  return respond(leases_.bind(member.id().slot(), request, claim_of(member)));
}

Response Registry::serve(Member& member, const protocol::Listen& request) {
  const auto outcome = leases_.listen(member.id().slot(), request, claim_of(member));
  router_.on_new_listener();
  announcer_.follow(leases_);
  return respond(outcome);
}

Response Registry::serve(Member& member, const protocol::Release& request) {
  leases_.release(member.id().slot(), request.handle);
  announcer_.follow(leases_);
  return {};
}

Response Registry::serve(Member& member, const protocol::WatchPeer& replayed) {
  member.watched_peers.push_back(replayed.process);
  return {};
}

Response Registry::serve(Member& member, const fabric::GidTable& replayed) {
  addresses_.inherit(member, replayed);
  return {};
}

Response Registry::serve(Member& member, const protocol::ReportAddresses& request) {
  addresses_.follow(member, request.assigned);
  return {};
}

Response Registry::serve(Member& member, const protocol::OpenUdpSocket& request) {
  return gateway_ ? gateway_->socket_of(member.id(), request.address) : Response::of(ENOENT);
}

}  // namespace verbena::agent
