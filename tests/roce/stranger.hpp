#pragma once

#include <arpa/inet.h>
#include <netinet/udp.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "roce/simulator/bytes.hpp"
#include "support/tables.hpp"

// Datagrams that a test makes by hand and sends from other loopback addresses, to a process of its own fabric.
namespace verbena::test {

inline std::uint16_t fabric_port() {
  const char* chosen = std::getenv("VERBENA_UDP_PORT");
  return chosen != nullptr ? std::stoi(chosen) : wire::kRocePort;
}

// A host at 127.0.0.`number` that is only a socket.
class Stranger {
 public:
  explicit Stranger(std::uint8_t number)
      : envelope{IpAddress::ipv4(127, 0, 0, number), IpAddress::ipv4_loopback(), fabric_port(), fabric_port()} {
    const sockaddr_in own = address_at(number);
    must(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own));
    set_option(IPPROTO_IP, IP_RECVTOS, 1);
    set_option(IPPROTO_IP, IP_RECVTTL, 1);
  }

  // Under any identification, as the receiver cannot see the real one.
  std::string sealed(const wire::Packet& packet, std::string_view payload = {}) const {
    return test::sealed(envelope, 0x1234, encoded(packet, payload));
  }

  // These two hold for all that it sends from now on.
  void set_traffic_class(std::uint8_t traffic_class) const { set_option(IPPROTO_IP, IP_TOS, traffic_class); }
  void set_segment_size(std::size_t size) const { set_option(SOL_UDP, UDP_SEGMENT, static_cast<int>(size)); }

  void send(std::string_view bytes, std::uint16_t port = fabric_port()) const {
    sockaddr_in to = address_at(1);
    to.sin_port = htons(port);
    const auto* name = reinterpret_cast<const sockaddr*>(&to);
    must(sendto(socket_.get(), bytes.data(), bytes.size(), 0, name, sizeof to) < 0 ? -1 : 0);
  }

  struct Arrival {
    wire::Envelope envelope;
    wire::Packet packet;
    std::string bytes;
  };
  Arrival next_arrival() const {
    if (!is_readable(socket_.get(), kTimeout)) give_up("no packet came");
    Arrival got{.envelope = {envelope.destination, envelope.source, 0, fabric_port()},
                .bytes = std::string(wire::kMaxPacketSize, '\0')};
    sockaddr_in from{};
    iovec room{got.bytes.data(), got.bytes.size()};
    alignas(cmsghdr) std::array<char, 2 * CMSG_SPACE(sizeof(int))> control{};
    msghdr message{&from, sizeof from, &room, 1, control.data(), control.size()};
    got.bytes.resize(recvmsg(socket_.get(), &message, 0));
    got.envelope.source_port = ntohs(from.sin_port);
    for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr; item = CMSG_NXTHDR(&message, item)) {
      if (item->cmsg_type == IP_TOS) got.envelope.traffic_class = *CMSG_DATA(item);
      if (int ttl = 0; item->cmsg_type == IP_TTL) {
        std::memcpy(&ttl, CMSG_DATA(item), sizeof ttl);
        got.envelope.hop_limit = ttl;
      }
    }
    const auto parsed = wire::parse(as_payload(got.bytes));
    if (!parsed || !verify(got.envelope, 0, as_payload(got.bytes))) give_up("a malformed packet came");
    got.packet = parsed->packet;
    return got;
  }
  // Passes over all others, such as requests that are sent again.
  Arrival next_arrival(wire::Function function) const {
    for (;;) {
      if (Arrival got = next_arrival(); got.packet.function == function) return got;
    }
  }
  wire::Packet next_packet() const { return next_arrival().packet; }
  bool has_packet() const { return is_readable(socket_.get()); }

  const wire::Envelope envelope;

 private:
  static sockaddr_in address_at(std::uint8_t number) {
    return {.sin_family = AF_INET, .sin_port = htons(fabric_port()), .sin_addr = {htonl(0x7f00'0000 + number)}};
  }

  void set_option(int level, int name, int value) const {
    must(setsockopt(socket_.get(), level, name, &value, sizeof value));
  }

  os::Fd socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

// The target is in a child, which leaves its counters in a file as it ends.
class WithStranger : public testing::Test {
 protected:
  explicit WithStranger(const Options& options = {}) : pair(unconnected(options, &*child_)) {
    std::filesystem::remove(counters_path_);
  }

  std::uint64_t counted(const std::string& name) {
    pair.reset();
    child_.reset();
    std::string line;
    std::getline(std::ifstream{counters_path_}, line);
    const std::size_t at = line.find('"' + name + "\":");
    if (at == std::string::npos) give_up("there is no counter " + name + " in: " + line);
    return std::stoull(line.substr(at + name.size() + 3));
  }

  // Connects the target to `peer` and not to its partner.
  void connect_to(const Stranger& peer) { connect_to(peer, target()); }
  static void connect_to(const Stranger& peer, End& end) {
    end.path.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(peer.envelope.source);
    end.advance_to(IBV_QPS_RTS);
    if (end.options.type != IBV_QPT_UD) return;
    end.ah = end.run([address = end.path.ah_attr](Node& node) {
      ibv_ah_attr attributes = address;
      return node.keep(ibv_create_ah(node.pd.get(), &attributes));
    });
  }

  End& target() { return pair->b; }
  // The next that the target expects from a peer that has sent nothing, with the right key.
  wire::Packet write_of(std::uint32_t length) {
    return {.function = wire::Function::write,
            .ack_req = true,
            .dest_qp = target().card.qp_num,
            .psn = target().path.rq_psn,
            .rkey = target().card.region.rkey,
            .dma_length = length,
            .address = target().card.region.address};
  }

  // The same for a SEND, in the target's own service.
  wire::Packet send_of() {
    const ibv_qp_type type = target().options.type;
    return {.service = type == IBV_QPT_RC   ? wire::Service::rc
                       : type == IBV_QPT_UC ? wire::Service::uc
                       : type == IBV_QPT_UD ? wire::Service::ud
                                            : wire::Service::xrc,
            .dest_qp = target().card.qp_num,
            .psn = target().path.rq_psn,
            .qkey = kQkey,
            .source_qp = target().peer.qp_num,
            .srq = target().card.srq_num};
  }
  // Once this has been received, so has all that the peer sent before it.
  void deliver(const Stranger& peer, const wire::Packet& send) {
    target().receive();
    peer.send(peer.sealed(send));
    EXPECT_THAT(target().received(), Completes(kReceiveId));
  }

  const Stranger stranger{9};

 private:
  std::string counters_path_ = std::filesystem::temp_directory_path() / ("counters-" + std::to_string(getpid()));
  // Started first, so that the agent does not take on the child's settings.
  Owned<ibv_context> context_ = open_device();
  std::optional<Child> child_{std::vector{"VERBENA_TESTING=counters=" + counters_path_}};

 protected:
  std::optional<Pair> pair;
};

}  // namespace verbena::test
