#pragma once

#include <deque>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "roce/requester.hpp"
#include "roce/responder.hpp"
#include "roce/simulator/bytes.hpp"

// The real requester and responder, each with plain memory in place of a device and a function in place of a socket.
namespace verbena::test {

using SendPacket = std::function<void(const wire::Packet&, wire::Payload)>;

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error{rule};
}

class Target final : roce::Responder::Host {
 public:
  static constexpr std::uint64_t kAddress = 0x7f12'ffff'f000;  // So that offsets carry into the upper word.
  static constexpr std::uint32_t kRkey = 0x1234'5678;

  // A packet's change to memory, or a completed receive.
  struct Effect {
    const device::Operation* operation = nullptr;
    std::uint64_t address = 0;  // 0 for a receive.
    std::uint64_t length = 0;
    std::uint32_t immediate = 0;
    std::uint32_t srq = 0;
    std::uint16_t flags = 0;
    std::string message;

    bool operator==(const Effect&) const = default;
  };

  Target(std::string_view contents, ibv_mtu path_mtu, std::uint32_t first_psn, shm::Counters& counters,
         SendPacket send);

  void on_request(const wire::Packet& packet, wire::Payload payload);
  void end_batch();  // Sends the newest ACK, if any was due.

  std::string memory;
  std::size_t receives = 0;  // How many are posted.
  std::size_t receive_size = 1 << 20;
  std::uint8_t rnr_timer = 1;
  std::vector<Effect> effects;
  std::vector<std::uint32_t> invalidated;
  device::MaybeFault refusal;

 private:
  using MaybeFault = device::MaybeFault;

  void respond(wire::Packet& packet) override { send_(packet, {}); }
  void acknowledge(wire::Packet& packet, bool is_due) override;
  MaybeFault admit(const device::SendRequest& request, bool is_repeated) override;
  MaybeFault write(const device::SendRequest& part, wire::Payload bytes) override;
  MaybeFault respond_with(wire::Packet& packet, const device::SendRequest& part) override;
  MaybeFault perform_atomic(const device::SendRequest& request, std::uint64_t& original) override;
  MaybeFault find_receive() override;
  MaybeFault scatter(std::uint32_t offset, wire::Payload bytes) override;
  MaybeFault invalidate(std::uint32_t rkey) override;
  void complete_receive(const device::SendRequest& request) override;
  void refuse(const device::SendRequest&, const device::Fault& fault) override { refusal = fault; }

  bool covers(const device::SendRequest& request) const;
  char* admitted(const device::SendRequest& part);

  SendPacket send_;
  shm::ResponderState state_;
  roce::Responder responder_;
  std::string message_;
  wire::Packet acknowledgement_;
  bool is_acknowledgement_due_ = false;
};

// A request for the start of a Target's memory, moved on by `offset`.
device::SendRequest request_for(ibv_wr_opcode opcode, std::uint64_t length, std::uint64_t offset = 0);

// What an atomic or an atomic write makes of a word.
std::uint64_t result_of(const device::SendRequest& request, std::uint64_t word);

class Initiator final : roce::Requester::Host {
 public:
  static constexpr std::size_t kDepth = 256;

  Initiator(const roce::Requester::Attributes& attributes, std::uint32_t first_psn, roce::CongestionWindow& congestion,
            shm::Counters& counters, SendPacket send);

  // `memory` is what it sends, or what its response overwrites.
  void submit(const device::SendRequest& request, std::string_view memory);
  std::size_t outstanding() const { return outstanding_.size(); }

  std::function<void(const std::string& memory)> on_success = [](const std::string&) {};
  std::function<void(os::Instant)> on_wake_request = [](os::Instant) {};
  std::size_t spare_paths = 0;
  std::optional<std::uint64_t> unreadable;  // The number of a request whose memory is at fault.
  roce::Requester requester;

 private:
  struct Posted {
    device::SendRequest request;
    std::string memory;
  };

  device::MaybeFault transmit(wire::Packet& packet, const device::SendRequest& request, roce::Segment payload) override;
  device::MaybeFault scatter(const device::SendRequest& request, std::uint32_t offset, wire::Payload bytes) override;
  void wake_at(os::Instant time) override { on_wake_request(time); }
  void on_outcome() override;
  bool migrate() override { return spare_paths != 0 && spare_paths-- != 0; }

  std::span<char> memory_of(const device::SendRequest& request, roce::Segment segment);

  SendPacket send_;
  std::deque<Posted> outstanding_;
  std::uint64_t succeeded_ = 0;
};

}  // namespace verbena::test
