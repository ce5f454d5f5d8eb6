#pragma once

#include <utility>

#include "roce/simulator/ends.hpp"

namespace verbena::test {

// The packets that an end has sent, for tests that play its peer by hand.
class Transcript {
 public:
  static constexpr std::uint32_t kFirstPsn = 0xff'fffe;  // So that every exchange crosses the wrap.
  static constexpr std::uint32_t psn(std::int32_t number) { return (kFirstPsn + number) & kMask24; }

  SendPacket recorder() {
    return [this](const wire::Packet& packet, wire::Payload payload) {
      packets.push_back(packet);
      payloads += as_text(payload);
    };
  }

  // Those since the last call, numbered from kFirstPsn: "SEND First 0, SEND Last 1".
  std::string take() {
    std::string text;
    for (const wire::Packet& packet : std::span{packets}.subspan(std::exchange(taken_, packets.size()))) {
      text += (text.empty() ? "" : ", ") + name_of(packet) + " " +
              std::to_string(roce::psn_distance(kFirstPsn, packet.psn));
    }
    return text;
  }

  std::vector<wire::Packet> packets;
  std::string payloads;

 private:
  static std::string name_of(const wire::Packet& packet) {
    constexpr const char* kFunctions[] = {"SEND",         "WRITE", "READ", "swap",  "add",
                                          "atomic write", "data",  "ACK",  "result"};
    constexpr const char* kNaks[] = {"sequence NAK", "invalid NAK", "access NAK", "operational NAK"};
    const unsigned kind = packet.syndrome & wire::syndrome::kKindMask;
    if (kind != wire::syndrome::kAck) return kind == wire::syndrome::kRnrNak ? "RNR NAK" : kNaks[packet.syndrome % 4];
    const char* position = packet.is_first ? (packet.is_last ? "" : " First") : (packet.is_last ? " Last" : " Middle");
    return std::string{kFunctions[static_cast<std::size_t>(packet.function)]} + position;
  }

  std::size_t taken_ = 0;
};

}  // namespace verbena::test
