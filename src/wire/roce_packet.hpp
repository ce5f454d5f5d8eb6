// RoCEv2 packets, from the BTH to the ICRC.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace verbena::wire {

inline constexpr std::uint16_t kRocePort = 4791;
inline constexpr std::uint16_t kDefaultPkey = 0xffff;
inline constexpr std::size_t kBthSize = 12;
inline constexpr std::size_t kIcrcSize = 4;
inline constexpr std::size_t kMaxPayloadSize = 4096;
inline constexpr std::size_t kMaxPacketSize = kBthSize + 24 + kMaxPayloadSize + kIcrcSize;  // XRCETH, RETH and ImmDt.

// The top three bits of an opcode.
enum class Service : std::uint8_t { rc = 0x00, uc = 0x20, ud = 0x60, cnp = 0x80, xrc = 0xa0, vendor = 0xc0 };

enum class Function : std::uint8_t {
  send,
  write,
  read_request,
  compare_swap,
  fetch_add,
  atomic_write,
  read_response,
  acknowledge,
  atomic_acknowledge,
  congestion_notification,  // 0x81
  // Verbena's own, a BTH and a DETH each: see roce::UnreliablePacer.
  marker,       // 0xc0
  marker_echo,  // 0xc1
};

// The header that the last packet of a SEND or WRITE may have.
enum class Extra : std::uint8_t { none, immediate, invalidate };

namespace syndrome {
inline constexpr std::uint8_t kKindMask = 0x60;
inline constexpr std::uint8_t kAck = 0x00, kRnrNak = 0x20;  // Kinds of syndrome. The low five bits are a code.
inline constexpr std::uint8_t kAckWithoutCredits = 0x1f;
inline constexpr std::uint8_t kSequenceError = 0x60, kInvalidRequest = 0x61, kRemoteAccessError = 0x62,
                              kRemoteOperationalError = 0x63;
}  // namespace syndrome

// The headers of a packet, in host order. Fields of headers that its opcode lacks are not sent, and are parsed as zero.
struct Packet {
  Service service = Service::rc;
  Function function = Function::send;
  bool is_first = true;  // An Only packet is both, and so is every packet of a function that has no segments.
  bool is_last = true;
  Extra extra = Extra::none;
  bool solicited = false;
  bool mig_req = false;
  bool ack_req = false;
  std::uint16_t pkey = kDefaultPkey;
  std::uint8_t syndrome = 0;  // AETH
  std::uint32_t msn = 0;
  std::uint32_t dest_qp = 0;
  std::uint32_t psn = 0;
  std::uint32_t qkey = 0;  // DETH
  std::uint32_t source_qp = 0;
  std::uint32_t srq = 0;        // XRCETH
  std::uint32_t immediate = 0;  // ImmDt as ibv_send_wr::imm_data holds it, or the IETH's key.
  std::uint32_t rkey = 0;       // RETH and AtomicETH
  std::uint32_t dma_length = 0;
  std::uint64_t address = 0;
  std::uint64_t swap_add = 0;
  std::uint64_t compare = 0;
  std::uint64_t original = 0;  // AtomicAckETH

  constexpr bool is_request() const { return function <= Function::atomic_write; }
  bool is_response() const { return function >= Function::read_response && function <= Function::atomic_acknowledge; }
  bool operator==(const Packet&) const = default;
};

using Payload = std::span<const std::byte>;

struct ParsedPacket {
  Packet packet;
  Payload payload;  // Without the pad.
};

// The next three need a packet for which there is an opcode.
std::uint8_t opcode_of(const Packet& packet);
// From the BTH to the ICRC.
std::size_t packet_size(const Packet& packet, std::size_t payload_size);
// Writes the headers and the pad, and returns the place of the payload. The ICRC is left to seal().
std::byte* encode(const Packet& packet, std::size_t payload_size, std::byte* to);

// Empty if the version or opcode is unknown, or the size fits neither the opcode's headers nor kMaxPayloadSize. It
// does not check the ICRC, which `bytes` includes.
std::optional<ParsedPacket> parse(std::span<const std::byte> bytes);

}  // namespace verbena::wire
