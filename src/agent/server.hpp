// Accepts the processes of a fabric, takes them through the protocol, and decides when the agent leaves.
//
// A new agent may replace one that was killed. So it first waits, for a while, until every process that holds a slot
// has replayed what it holds, and only then answers requests and routes datagrams.
#pragma once

#include "agent/registry.hpp"

namespace verbena::agent {

class Server {
 public:
  static Result<std::unique_ptr<Server>> create(const config::Settings& settings);  // EADDRINUSE if the fabric has one.

  void run();  // Returns soon after the last process has gone.

 private:
  struct Connection {
    fabric::Channel channel;
    bool is_greeted = false;
    fabric::Rendezvous::Challenge challenge = 0;     // While it has yet to be met.
    shm::ProcessId process;                          // Once it has joined.
    bool is_held_back = false;                       // Not listened to until recovery ends.
    std::optional<fabric::ReceivedMessage> request;  // Of one that is held back and has not joined.
  };

  Server(std::unique_ptr<fabric::Rendezvous> rendezvous, os::Fd listening_socket)
      : rendezvous_(std::move(rendezvous)), listener_(std::move(listening_socket)) {}

  void accept_connection();
  void watch(int socket);
  void on_readable(int socket);
  Status handle(Connection& connection, fabric::ReceivedMessage& received);
  Status greet(Connection& connection, const fabric::ReceivedMessage& received);
  Status admit(Connection& connection, const fabric::ReceivedMessage& received);
  Status join(Connection& connection, fabric::ReceivedMessage& received);
  Status make_ready(Connection& connection, Member& member);
  void hold_back(Connection& connection);
  void close(int socket);

  void end_recovery();
  void linger();
  void leave_if_idle();

  std::unique_ptr<fabric::Rendezvous> rendezvous_;
  std::unique_ptr<os::EventLoop> loop_;
  os::ControlListener listener_;
  std::unique_ptr<os::Timer> recovery_timer_;
  std::unique_ptr<os::Timer> idle_timer_;
  std::unique_ptr<Registry> registry_;
  std::map<int, Connection> connections_;
  std::set<std::uint32_t> awaited_slots_;  // Recovery lasts while this is not empty.
  bool is_done_ = false;
};

}  // namespace verbena::agent
