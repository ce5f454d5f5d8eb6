#include "node.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "fabric/rendezvous.hpp"

namespace verbena::test {

Node& Node::self() {
  static Node& node = *new Node;
  return node;
}

Node::Node() : session_(must(fabric::Session::join(must(fabric::Settings::from_environment())))) {
  port().set_client(*this);
  must(error_of(session_->start(*this)));
}

Result<fabric::ManagementPort::Lease> Node::bind(std::uint16_t number, IpAddress address) {
  return port().bind({.port_space = kTcpPortSpace, .address = address, .port = number});
}

void Node::on_process_death(fabric::ProcessId process) {
  const std::scoped_lock lock{mutex_};
  deaths_.push_back(process);
}

void Node::on_datagram(const fabric::ManagementDatagram& datagram) {
  const std::scoped_lock lock{mutex_};
  datagrams_.push_back(datagram);
}

bool Node::has_heard_of_death(fabric::ProcessId process) {
  const std::scoped_lock lock{mutex_};
  return std::ranges::count(deaths_, process) != 0;
}

std::vector<fabric::ManagementDatagram> Node::await_datagrams(std::size_t count) {
  const auto have_come = [&] {
    const std::scoped_lock lock{mutex_};
    return datagrams_.size() >= count;
  };
  if (!eventually(have_come)) give_up("fewer than " + std::to_string(count) + " datagrams came");
  const std::scoped_lock lock{mutex_};
  return std::exchange(datagrams_, {});
}

std::string fabric_of_this_test() {
  const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
  return (std::to_string(getpid()) + "-" + name).substr(0, fabric::kMaxFabricNameLength - 8);
}

pid_t agent_of(const std::string& fabric) {
  const auto agent = fabric::connect_to_agent(fabric);
  ucred peer{};
  socklen_t length = sizeof peer;
  if (agent) must(getsockopt(agent->fd(), SOL_SOCKET, SO_PEERCRED, &peer, &length));
  return peer.pid;
}

void kill_agent() {
  pid_t agent = 0;
  if (!eventually([&] { return (agent = agent_of(fabric_of_this_test())) != 0; })) give_up("no agent runs");
  must(kill(agent, SIGKILL));
}

Member::Member(const std::string& fabric)
    : Child({"VERBENA_FABRIC=" + fabric}), id_(run([] { return Node::self().port().process(); })) {}

}  // namespace verbena::test
