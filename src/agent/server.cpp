#include "agent/server.hpp"

namespace verbena::agent {
namespace {

using namespace std::chrono_literals;
using Wait = fabric::Channel::Wait;

constexpr auto kRecoveryTimeout = 1s;  // For processes that are stopped, counted from the last one that reported.
constexpr auto kFirstJoinTimeout = 1s;
constexpr auto kLinger = 100ms;  // Spares a script the start of an agent for each command.

}  // namespace

Result<std::unique_ptr<Server>> Server::create(const config::Settings& settings) {
  VERBENA_TRY_LET(rendezvous, fabric::Rendezvous::open(settings));
  VERBENA_TRY_LET(listening_socket, rendezvous->claim_agent());
  std::unique_ptr<Server> server{new Server{std::move(rendezvous), std::move(listening_socket)}};
  Server* self = server.get();
  VERBENA_TRY_LET(loop, os::EventLoop::create());
  VERBENA_TRY_LET(registry, Registry::create(*loop, settings, *self->rendezvous_, [self] { self->linger(); }));
  VERBENA_TRY_LET(recovery_timer, os::Timer::create(*loop, [self] { self->end_recovery(); }));
  VERBENA_TRY_LET(idle_timer, os::Timer::create(*loop, [self] { self->leave_if_idle(); }));
  VERBENA_TRY(loop->watch(self->listener_.fd(), [self] { self->accept_connection(); }));
  recovery_timer->set(os::Clock::now() + kRecoveryTimeout);
  idle_timer->set(os::Clock::now() + kFirstJoinTimeout);
  self->registry_ = std::move(registry);
  self->awaited_slots_ = self->registry_->inherited_slots();
  self->recovery_timer_ = std::move(recovery_timer);
  self->idle_timer_ = std::move(idle_timer);
  self->loop_ = std::move(loop);
  return server;
}

void Server::run() {
  while (!is_done_) loop_->run_once();
  registry_->end_service();
}

void Server::linger() { idle_timer_->set(os::Clock::now() + kLinger); }

// A process that connects just as the agent leaves is cut off, and starts another.
void Server::leave_if_idle() {
  const bool is_idle = connections_.empty() && registry_->is_empty();
  is_done_ = is_idle && !registry_->is_sending();
  if (is_idle && !is_done_) linger();
}

void Server::accept_connection() {
  fabric::Channel stranger{listener_.accept()};
  const auto challenge = stranger ? rendezvous_->challenge_for(stranger) : std::nullopt;
  if (!challenge) return;
  const int number = stranger.fd();
  connections_[number] = {.channel = std::move(stranger), .challenge = *challenge};
  watch(number);
}

void Server::watch(int socket) {
  if (!loop_->watch(socket, [this, socket] { on_readable(socket); })) close(socket);
}

void Server::on_readable(int socket) {
  Connection& connection = connections_.at(socket);
  auto received = connection.channel.receive(Wait::no);
  if (!received && received.error().code() == EAGAIN) return;
  if (!received || !handle(connection, *received)) close(socket);
}

void Server::close(int socket) {
  const Connection& connection = connections_.at(socket);
  if (connection.challenge != 0) rendezvous_->withdraw(connection.challenge);
  Member* member = registry_->find(connection.process);
  if (member != nullptr && !member->is_ready) registry_->remove(*member);
  loop_->unwatch(socket);
  connections_.erase(socket);
  linger();
}

// A process waits for each answer, so there is always room to send it.
Status Server::handle(Connection& connection, fabric::ReceivedMessage& received) {
  if (!connection.is_greeted) return greet(connection, received);
  if (connection.challenge != 0) return admit(connection, received);
  const bool is_admin = connection.process == shm::ProcessId{};
  if (is_admin && !awaited_slots_.empty() && !std::holds_alternative<protocol::Join>(received.message)) {
    connection.request = std::move(received);
    hold_back(connection);
    return {};
  }
  if (const auto* query = std::get_if<protocol::QueryAddresses>(&received.message)) {
    return connection.channel.send(registry_->addresses(query->network_namespace), Wait::no);
  }
  if (is_admin) {
    const auto response = registry_->serve_admin(received.message);
    return response ? connection.channel.send(response->message, Wait::no, response->file) : join(connection, received);
  }
  Member* member = registry_->find(connection.process);
  if (member == nullptr) return Error{ESRCH, "the process is dead"};
  if (!member->is_ready && std::holds_alternative<protocol::Ready>(received.message))
    return make_ready(connection, *member);
  const auto response = registry_->serve(*member, received);
  return member->is_ready ? connection.channel.send(response.message, Wait::no, response.file) : Status{};
}

// A process of another version gets the answer too, so that it can say what is wrong.
Status Server::greet(Connection& connection, const fabric::ReceivedMessage& received) {
  VERBENA_TRY_LET(hello, fabric::Channel::expect<protocol::Hello>(received));
  VERBENA_TRY(connection.channel.send(protocol::Hello{}, Wait::no));
  if (hello.version != shm::layout_version())
    return Error{EPROTO, "the process has protocol version {}", hello.version};
  connection.is_greeted = true;
  return connection.channel.send(protocol::Challenge{connection.challenge}, Wait::no);
}

Status Server::admit(Connection& connection, const fabric::ReceivedMessage& received) {
  VERBENA_TRY(fabric::Channel::expect<protocol::Challenge>(received));
  if (!rendezvous_->withdraw(connection.challenge)) return Error{EACCES, "the process has not met its challenge"};
  connection.challenge = 0;
  return {};
}

Status Server::join(Connection& connection, fabric::ReceivedMessage& received) {
  VERBENA_TRY_LET(request, fabric::Channel::expect<protocol::Join>(received));
  const std::uint32_t slot = request.process.slot();
  if (slot == 0 || slot == shm::kSlotCount - 1) return Error{EINVAL, "slot {} is never given out", slot};
  const auto event_socket = registry_->join(request.process, std::move(received.file));
  if (!event_socket) {
    const int error = received.file_was_lost ? EMFILE : event_socket.error().code();
    return connection.channel.send(protocol::Answer{.error = error}, Wait::no);
  }
  connection.process = request.process;
  if (awaited_slots_.contains(slot)) recovery_timer_->set(os::Clock::now() + kRecoveryTimeout);
  return connection.channel.send(protocol::Answer{}, Wait::no, event_socket->get());
}

Status Server::make_ready(Connection& connection, Member& member) {
  VERBENA_TRY(connection.channel.send(protocol::Answer{}, Wait::no));
  member.is_ready = true;
  if (awaited_slots_.empty()) {
    registry_->activate(member);
    registry_->resume_service();
    return {};
  }
  hold_back(connection);
  awaited_slots_.erase(member.id().slot());
  if (awaited_slots_.empty()) end_recovery();
  return {};
}

void Server::hold_back(Connection& connection) {
  connection.is_held_back = true;
  loop_->unwatch(connection.channel.fd());
}

void Server::end_recovery() {
  recovery_timer_->cancel();
  awaited_slots_.clear();
  std::vector<int> held_back;
  for (auto& [socket, connection] : connections_) {
    if (!std::exchange(connection.is_held_back, false)) continue;
    if (Member* member = registry_->find(connection.process)) registry_->activate(*member);
    held_back.push_back(socket);
  }
  registry_->resume_service();
  for (const int socket : held_back) {
    Connection& connection = connections_.at(socket);
    if (auto request = std::exchange(connection.request, {}); request && !handle(connection, *request)) {
      close(socket);
    } else {
      watch(socket);
    }
  }
}

}  // namespace verbena::agent
