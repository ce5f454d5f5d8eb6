// Encoding and decoding the MADs of the InfiniBand CM, and what both the agent and a process need to route one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "base/result.hpp"
#include "wire/cm_messages.hpp"

namespace verbena::wire {

using Mad = Bytes<kMadSize>;
using CmMessage = std::variant<Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep, Lap, Apr>;

// A CM message, and what the MAD header adds to it.
struct CmPacket {
  CmMessage message;
  std::uint64_t transaction_id = 0;
  std::uint32_t ece_options = 0;  // The attribute modifier.
};

Mad encode(const CmPacket& packet);
// Refuses what is not a CM message, and a length field that exceeds what it describes.
Result<CmPacket> decode(std::span<const std::uint8_t> mad);

// What a listener is chosen by. The view is into the message.
struct ServiceRequest {
  std::uint64_t service_id = 0;
  std::span<const std::uint8_t> private_data;
};
std::optional<ServiceRequest> service_request(const CmMessage& message);  // Of a REQ or a SIDR_REQ.

// The communication id or request id of a message's receiver. It is 0 in a REQ, in a SIDR_REQ, and in the REJ of a
// sender that gave up before it had an answer: that REJ belongs wherever the REQ with its local id went.
std::uint32_t receiver_id(const CmMessage& message);
std::uint32_t sender_id(const CmMessage& message);  // 0 in a SIDR_REP.

// The response to a message that matches no listener and no connection: a REJ, a SIDR_REP, a DREP, or none.
std::optional<CmPacket> response_if_unmatched(const CmPacket& packet);
// The REJ to a REQ or a REP, or the SIDR_REP with the nearest status to a SIDR_REQ.
CmPacket rejection_of(const CmPacket& packet, std::uint16_t reason);

}  // namespace verbena::wire
