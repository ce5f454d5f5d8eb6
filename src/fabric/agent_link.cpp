#include "fabric/agent_link.hpp"

#include <unistd.h>

#include "fabric/agent_launcher.hpp"
#include "fabric/rendezvous.hpp"
#include "os/cancellation.hpp"
#include "os/random.hpp"
#include "report/c_boundary.hpp"
#include "report/report.hpp"

namespace verbena::fabric {
namespace {

using Wait = Channel::Wait;

// An attempt fails when the agent was leaving, was killed, or gave way to one that gave way too.
constexpr int kAttempts = 50;
constexpr auto kRetryInterval = std::chrono::seconds{1};
constexpr int kNoticesInOneTurn = 256;

bool is_agent_gone(const Error& error) { return error.code() == EPIPE; }

Error agent_keeps_ending(const std::string& path) {
  return Error{EIO, "the agent {} ended each of the {} times that it was started", std::string_view{path}, kAttempts};
}

Result<AgentLink::Reply> reply_in(ReceivedMessage& received) {
  if (received.file_was_lost) return Error{EMFILE, "the process has no descriptor free for a file from the agent"};
  VERBENA_TRY_LET(answer, Channel::expect<protocol::Answer>(received));
  return AgentLink::Reply{answer, std::move(received.file)};
}

Result<ReceivedMessage> round_trip(const Channel& agent, const protocol::Message& request, int file) {
  VERBENA_TRY(agent.send(request, Wait::yes, file));
  return agent.receive(Wait::yes);
}

}  // namespace

AgentLink::AgentLink(Member member, os::EventLoop& loop, Listener& listener)
    : member_(std::move(member)), loop_(loop), listener_(listener) {}

Result<std::unique_ptr<AgentLink>> AgentLink::open(Member member, os::EventLoop& loop, Listener& listener) {
  std::unique_ptr<AgentLink> link{new AgentLink{std::move(member), loop, listener}};
  VERBENA_TRY_LET(timer, os::Timer::create(loop, [self = link.get()] { self->restore_connection(); }));
  link->retry_timer_ = std::move(timer);
  VERBENA_TRY(link->connect());
  VERBENA_TRY(link->refresh_addresses());
  VERBENA_TRY(link->open_outbox());
  return link;
}

Status AgentLink::open_outbox() {
  VERBENA_TRY_LET(reply, request(protocol::OpenOutbox{}));
  if (reply.error != 0) return Error{reply.error, "the agent cannot make a file for CM messages"};
  VERBENA_TRY_LET(outbox, Outbox::map(reply.file.get(), member_.process.slot()));
  outbox_ = std::move(outbox);
  replay_.keep_outboxes(std::move(reply.file));
  return {};
}

Status AgentLink::connect() {
  const os::NoCancellation no_cancellation;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (attempt > 1) usleep(os::random_bits() % (200 * attempt));  // Breaks a tie between starters.
    auto agent = connect_to_agent(member_.fabric_key);
    const Status status = agent ? register_with(std::move(*agent)) : agent.error();
    if (status) return {};
    if (status.error().code() == ESRCH) {
      VERBENA_TRY(launch_agent(member_.agent_command));
    } else if (!is_agent_gone(status.error())) {
      return status;
    }
  }
  return agent_keeps_ending(member_.agent_command[0]);
}

Status AgentLink::register_with(Channel agent) {
  VERBENA_TRY_LET(received, round_trip(agent, protocol::Join{member_.process}, member_.process_file));
  VERBENA_TRY_LET(joined, reply_in(received));
  if (joined.error == EBUSY) return Error{EBUSY, "another process has slot {}", member_.process.slot()};
  if (joined.error != 0) return Error{joined.error, "the agent has no room for another process"};
  if (addresses_.entry(0)) VERBENA_TRY(agent.send(addresses_.get(), Wait::yes));
  VERBENA_TRY(replay_.replay_to(agent));

  // Ready comes last, because from then on the agent takes the closing of these sockets for the process's death.
  VERBENA_TRY(loop_.watch(joined.file.get(), [this] { on_events_ready(); }));
  if (const auto ready = agent.ask<protocol::Answer>(protocol::Ready{}); !ready) {
    loop_.unwatch(joined.file.get());
    return ready.error();
  }
  control_ = std::move(agent);
  const std::scoped_lock lock{events_mutex_};
  events_ = Channel{std::move(joined.file)};
  events_.enlarge_buffer();
  awaits_room_ = false;
  flush_outbox();
  return {};
}

Status AgentLink::reconnect() {
  {
    const std::scoped_lock lock{events_mutex_};
    if (events_) loop_.unwatch(events_.fd());
    while (auto notice = events_.receive(Wait::no)) unread_.push_back(std::move(*notice));
    events_.close();
  }
  control_.close();
  Status status = connect();
  if (!status) retry_timer_->set(os::Clock::now() + kRetryInterval);
  return status;
}

Result<ReceivedMessage> AgentLink::exchange(const protocol::Message& request, int file) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    auto received = round_trip(control_, request, file);
    if (received || !is_agent_gone(received.error())) return received;
    VERBENA_TRY(reconnect());
  }
  return agent_keeps_ending(member_.agent_command[0]);
}

Result<AgentLink::Reply> AgentLink::request(const protocol::Message& request, os::Fd file) {
  const std::scoped_lock lock{control_mutex_};
  replay_.withdraw(request);
  VERBENA_TRY_LET(received, exchange(request, file.get()));
  VERBENA_TRY_LET(reply, reply_in(received));
  if (reply.error != 0) return std::move(reply);
  replay_.record(request, reply, std::move(file));
  if (std::holds_alternative<protocol::ShareUdpPort>(request)) replay_.keep_udp_port(std::move(reply.file));
  return std::move(reply);
}

Result<std::vector<std::uint32_t>> AgentLink::list_group(const GroupName& group) {
  const std::scoped_lock lock{control_mutex_};
  for (std::vector<std::uint32_t> members;;) {
    const protocol::ListGroup request{.group = group, .position = static_cast<std::uint32_t>(members.size())};
    VERBENA_TRY_LET(received, exchange(request, -1));
    VERBENA_TRY_LET(page, Channel::expect<protocol::Members>(received));
    if (page.total == protocol::Members::kNoSnapshot) members.clear();
    members.insert(members.end(), page.members.begin(), page.members.begin() + page.count);
    if (members.size() == page.total) return members;
  }
}

void AgentLink::watch_peer(shm::ProcessId process) {
  const std::scoped_lock lock{control_mutex_};
  replay_.watch_peer(process);
}

void AgentLink::send(const ManagementDatagram& datagram) {
  const std::scoped_lock lock{events_mutex_};
  outbox_->push(datagram);
  if (!awaits_room_) flush_outbox();
}

bool AgentLink::send(const protocol::Forwarded& forwarded, std::span<const std::byte> packet) {
  const std::scoped_lock lock{events_mutex_};
  return !awaits_room_ && events_.send(forwarded, Wait::no, -1, packet);
}

Status AgentLink::refresh_addresses() {
  const std::scoped_lock lock{control_mutex_};
  VERBENA_TRY_LET(received, exchange(protocol::QueryAddresses{}, -1));
  VERBENA_TRY_LET(table, Channel::expect<GidTable>(received));
  addresses_.set(table);
  return {};
}

void AgentLink::flush_outbox() {
  if (!events_ || !outbox_) return;
  while (outbox_->front() != nullptr && events_.send(*outbox_->front(), Wait::no)) outbox_->pop();
  const bool awaits_room = outbox_->front() != nullptr;
  if (awaits_room != awaits_room_ && loop_.watch_for_writing(events_.fd(), awaits_room)) awaits_room_ = awaits_room;
}

// An agent begins with a notice, so its socket stays readable until those of the last one have been taken.
Result<ReceivedMessage> AgentLink::next_notice() {
  if (unread_.empty()) return events_.receive(Wait::no);
  ReceivedMessage notice = std::move(unread_.front());
  unread_.pop_front();
  return notice;
}

void AgentLink::on_events_ready() {
  std::unique_lock lock{events_mutex_};
  flush_outbox();
  for (int count = 0; count < kNoticesInOneTurn; ++count) {
    const auto received = next_notice();
    lock.unlock();
    if (!received) {
      if (is_agent_gone(received.error())) restore_connection();
      return;
    }
    dispatch(*received);
    lock.lock();
  }
}

void AgentLink::dispatch(const ReceivedMessage& received) {
  const protocol::Message& notice = received.message;
  if (const auto* datagram = std::get_if<ManagementDatagram>(&notice)) {
    listener_.on_datagram(*datagram);
  } else if (const auto* forwarded = std::get_if<protocol::Forwarded>(&notice)) {
    listener_.on_stray(forwarded->envelope(), received.tail);
  } else if (std::holds_alternative<protocol::DropReport>(notice)) {
    const std::string_view text{reinterpret_cast<const char*>(received.tail.data()), received.tail.size()};
    drop_report_[text.copy(drop_report_.data(), drop_report_.size() - 1)] = '\0';
    report(Error{0, "the fabric's agent dropped a packet"}, Error{0, drop_report_.data()});
  } else if (const auto* table = std::get_if<GidTable>(&notice)) {
    if (addresses_.set(*table)) listener_.on_addresses_changed();
  } else if (std::holds_alternative<protocol::OutagesChanged>(notice)) {
    listener_.on_outages_changed();
  } else if (const auto* death = std::get_if<protocol::Death>(&notice)) {
    listener_.on_process_death(death->process);
    const std::scoped_lock lock{control_mutex_};
    replay_.unwatch_peer(death->process);
  }
}

// Another thread may have found the agent gone and replaced it already, and any request shows whether it has.
void AgentLink::restore_connection() {
  const std::scoped_lock lock{control_mutex_};
  if (const auto answer = exchange(protocol::QueryAddresses{}, -1); !answer) {
    report(Error{0, "the fabric's agent cannot be replaced"}, answer.error());
  }
}

void AgentLink::after_fork_in_child() {
  control_.close();
  events_.close();
  retry_timer_->after_fork_in_child();
  replay_.close_files();
}

}  // namespace verbena::fabric
