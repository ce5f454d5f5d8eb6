// How the processes of a networked fabric share its UDP port.
#include <gmock/gmock.h>
#include <poll.h>

#include <filesystem>
#include <fstream>
#include <list>

#include "node.hpp"
#include "udp/receiver.hpp"
#include "udp/sender.hpp"
#include "wire/cm_codec.hpp"

namespace verbena::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Psns = std::vector<std::uint32_t>;

constexpr std::array kOwnAddresses{IpAddress::ipv4(127, 0, 0, 2), IpAddress::ipv4(127, 0, 0, 3)};
constexpr IpAddress kOutside = IpAddress::ipv4(127, 0, 0, 4);

fabric::UdpPort& own_port() { return *must(Node::self().session().udp_port()); }

// Takes the packets that wait in one of this process's sockets, once there is one.
Psns read_socket(std::size_t address) {
  udp::Socket& socket = own_port().sockets()[address];
  pollfd readable{.fd = socket.fd(), .events = POLLIN};
  if (poll(&readable, 1, std::chrono::milliseconds{kTimeout}.count()) != 1) give_up("no packet came");
  shm::Counters counters;
  udp::Receiver receiver = must(udp::Receiver::create(counters));
  Psns psns;
  while (const std::size_t count = receiver.read(socket)) {
    for (std::size_t datagram = 0; datagram < count; ++datagram) {
      for (const udp::Received& received : receiver.open(datagram)) psns.push_back(received.packet.psn);
    }
  }
  return psns;
}

std::uint32_t qp_in(shm::ProcessId process) { return process.slot() << 14 | 0x2345; }

// A sealed packet, as a process might find it in the wrong socket.
bool forward_to(shm::ProcessId process, std::uint32_t psn) {
  const wire::Envelope envelope{kOutside, kOwnAddresses[0], 1, 2};
  const wire::Packet packet{.dest_qp = qp_in(process), .psn = psn};
  std::vector<std::byte> bytes(wire::packet_size(packet, wire::kMaxPayloadSize));
  wire::encode(packet, wire::kMaxPayloadSize, bytes.data());
  wire::seal(envelope, 0, bytes);
  return own_port().forward(process.slot(), envelope, bytes);
}

class SharedUdpPort : public testing::Test {
 protected:
  std::vector<std::string> on(const std::string& addresses = "127.0.0.2,127.0.0.3",
                              const std::string& name = fabric_of_this_test()) const {
    return {"VERBENA_FABRIC=" + name, "VERBENA_ADDRESS=" + addresses, "VERBENA_TESTING=counters=" + counters_file};
  }

  static std::string key_of(Member& member) {
    return member.run([] { return Node::self().session().settings().fabric_key(); });
  }

  void send_to(shm::ProcessId process, std::uint32_t psn, std::size_t address = 0) {
    sender.add(outside, {kOutside, kOwnAddresses[address], port, port, 0, 0, 64},
               {.dest_qp = qp_in(process), .psn = psn}, 0);
    sender.flush();
  }

  // Each packet is in its process's own socket, and nothing else is.
  void expect_steered(std::list<Member>& members) {
    for (std::size_t address = 0; address < kOwnAddresses.size(); ++address) {
      for (const Member& member : members) send_to(member.id(), member.id().slot(), address);
    }
    for (Member& member : members) {
      member.resume();
      member.run([slot = member.id().slot()] {
        EXPECT_THAT(read_socket(0), ElementsAre(slot));
        EXPECT_THAT(read_socket(1), ElementsAre(slot));
      });
    }
  }

  const std::uint16_t port = must(config::Settings::from_environment()).udp_port;
  const std::string counters_file = testing::TempDir() + fabric_of_this_test();
  const udp::Socket outside = must(udp::Socket::bind({kOutside, port}, {}));
  shm::Counters sent;
  udp::Sender sender = must(udp::Sender::create({}, sent, false));
};

TEST_F(SharedUdpPort, ExistsOnlyInANetworkedFabricWhichOwnsJustItsAddresses) {
  Member{}.run([] { EXPECT_EQ(Node::self().session().udp_port(), nullptr); });
  Member{on()}.run([] {
    const fabric::AddressTable& addresses = Node::self().session().addresses();
    for (std::uint32_t index = 0; index < 4; ++index) {
      EXPECT_EQ(addresses.entry(index).value().address, kOwnAddresses[index == 1 ? 1 : 0]);
    }
    EXPECT_FALSE(addresses.entry(4));
    EXPECT_FALSE(addresses.owns(IpAddress::ipv4_loopback()));
    EXPECT_EQ(own_port().sockets().size(), 2);
  });
}

TEST_F(SharedUdpPort, StaysSteeredWhileProcessesAndAgentsComeAndGo) {
  std::list<Member> members;
  for (int count = 0; count < 5; ++count) members.emplace_back(on());
  const std::string key = key_of(members.front());
  for (int round = 0; round < 3; ++round) {
    expect_steered(members);
    for (const Member& member : members) member.stop();
    kill_agent(key);
    members.front().kill();
    members.pop_front();
    expect_steered(members);  // The packets were sent while there was no agent.
    members.emplace_back(on());
  }
  expect_steered(members);
}

TEST_F(SharedUdpPort, KeepsTheSocketsOfAProcessThatIsStoppedWhileTheAgentIsReplaced) {
  std::list<Member> members;
  for (int count = 0; count < 2; ++count) members.emplace_back(on());
  members.front().stop();
  kill_agent(key_of(members.back()));
  members.emplace_back(on());
  expect_steered(members);
}

TEST_F(SharedUdpPort, GivesTheSocketsOfTheDeadToTheNextProcessEmpty) {
  const auto socket_inode = [] {
    return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(own_port().sockets()[0].fd())).native();
  };
  Member bystander{on()}, first{on()};
  const std::string inode = first.run(socket_inode);
  send_to(first.id(), 1);
  first.kill();
  Member second{on()};
  EXPECT_EQ(second.run(socket_inode), inode);
  send_to(second.id(), 2);
  second.run([] { EXPECT_THAT(read_socket(0), ElementsAre(2)); });
}

TEST_F(SharedUdpPort, CountsPacketsForAnEmptySlot) {
  {
    Member member{on()};
    for (std::uint32_t psn = 0; psn < 7; ++psn) send_to({member.id().slot() == 1 ? 2U : 1U}, psn);
  }
  std::string line;
  ASSERT_TRUE(eventually([&] { return static_cast<bool>(std::getline(std::ifstream{counters_file}, line)); }));
  EXPECT_THAT(line, testing::ContainsRegex("\"dropped_no_qp\": ?7,"));
}

TEST_F(SharedUdpPort, ForwardsPacketsInOrderAndHoldsFewForAStoppedProcess) {
  static constexpr std::uint32_t kFlood = 4000;
  Member finder{on()}, owner{on()}, witness{on()};
  finder.run([id = owner.id()] {
    for (std::uint32_t psn = 0; psn < 10; ++psn) EXPECT_TRUE(forward_to(id, psn));
  });
  owner.run([] {
    ASSERT_TRUE(eventually([] { return Node::self().forwarded_psns().size() == 10; }));
    EXPECT_THAT(Node::self().forwarded_psns(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
  });

  owner.stop();
  finder.run([id = owner.id(), last = witness.id()] {
    for (std::uint32_t psn = 10; psn <= kFlood; ++psn) {
      ASSERT_TRUE(eventually([&] { return forward_to(psn < kFlood ? id : last, psn); }));
    }
  });
  witness.run([] { EXPECT_TRUE(eventually([] { return Node::self().forwarded_psns() == Psns{kFlood}; })); });
  finder.kill();
  owner.resume();
  owner.run([id = finder.id()] {
    ASSERT_TRUE(eventually([&] { return Node::self().has_heard_of_death(id); }));
    EXPECT_TRUE(std::ranges::is_sorted(Node::self().forwarded_psns()));
    EXPECT_LT(Node::self().forwarded_psns().size(), kFlood / 2);
  });
}

TEST_F(SharedUdpPort, IsRefusedToOthersAndSaysWhoHasIt) {
  Member holder{on()};
  Child fabric{on("127.0.0.5,127.0.0.3")}, program{on("127.0.0.4")};
  const auto join = [] { return fabric::Session::join(*config::Settings::from_environment()).error().text(); };
  const auto by_fabric = fabric.start(join), by_program = program.start(join);
  EXPECT_THAT(by_fabric.get(), HasSubstr("of 127.0.0.3 is taken by another Verbena fabric"));
  EXPECT_THAT(by_program.get(), HasSubstr("of 127.0.0.4 is taken by another program"));
}

TEST_F(SharedUdpPort, PassesToAFabricThatStartsAsAnotherEnds) {
  for (const char* name : {"-a", "-b", "-b", "-a"})
    EXPECT_NO_THROW(Member{on("127.0.0.2", fabric_of_this_test() + name)});
}

TEST_F(SharedUdpPort, IsNotKeptByAForkedChild) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do not support fork in a program with threads";
  Member parent{on()};
  const pid_t forked = parent.run([] {
    const pid_t pid = fork();
    if (pid != 0) return pid;
    os::close_descriptors_in_child();
    std::this_thread::sleep_for(kTimeout);
    _exit(0);
  });
  parent.kill();
  EXPECT_NO_THROW(Member{on("127.0.0.2", fabric_of_this_test() + "-next")});
  kill(forked, SIGKILL);
}

TEST_F(SharedUdpPort, CarriesAllTeardownMessagesOfADeadProcessToAnotherHost) {
  static constexpr std::uint32_t kMessages = 100;
  Member here{on("127.0.0.2")}, there{on("127.0.0.3")};
  const auto guid = [] { return Node::self().port().ca_guid(); };
  EXPECT_NE(here.run(guid), there.run(guid));
  here.run([slot = there.id().slot()] {
    for (std::uint32_t index = 0; index < kMessages; ++index) {
      wire::Dreq dreq{};
      dreq.ids.local.set(index);
      dreq.ids.remote.set(slot << (32 - shm::kSlotBits));
      Node::self().port().set_teardown_message(index,
                                               {kOwnAddresses[0], kOwnAddresses[1], wire::encode({.message = dreq})});
    }
  });
  here.kill();
  there.run([] {
    std::uint32_t expected = 0;
    for (const auto& datagram : Node::self().await_datagrams(kMessages)) {
      EXPECT_EQ(datagram.source, kOwnAddresses[0]);
      EXPECT_EQ(wire::sender_id(must(wire::decode(datagram.mad)).message), expected++);
    }
  });
}

}  // namespace
}  // namespace verbena::test
