#include "wire/cm_codec.hpp"

#include <bit>
#include <cstring>

namespace verbena::wire {
namespace {

constexpr std::uint8_t kBaseVersion = 1;
constexpr std::uint8_t kCmClass = 0x07;
constexpr std::uint8_t kCmClassVersion = 2;
constexpr std::uint8_t kMethodSend = 0x03;

struct MadLayout {
  MadHeader header;
  Bytes<kCmMessageSize> body;
};

template <class Message>
Status check_lengths(const Message& message) {
  if constexpr (requires { message.information; }) {
    const std::size_t length = message.information_length.get();
    if (length > message.information.size()) {
      return Error{EBADMSG, "a CM message claims {} bytes of information in a field of {}", length,
                   message.information.size()};
    }
  }
  return {};
}

template <std::size_t Index = 0>
Result<CmMessage> decode_body(CmAttribute attribute, const Bytes<kCmMessageSize>& body) {
  if constexpr (Index == std::variant_size_v<CmMessage>) {
    return Error{EBADMSG, "attribute {x} is no CM message", attribute};
  } else {
    using Message = std::variant_alternative_t<Index, CmMessage>;
    static_assert(is_layout_of<Message>(kCmMessageSize));
    if (attribute != Message::kAttribute) return decode_body<Index + 1>(attribute, body);
    const auto message = std::bit_cast<Message>(body);
    VERBENA_TRY(check_lengths(message));
    return CmMessage{message};
  }
}

const CommunicationIds* ids_of(const CmMessage& message) {
  return std::visit(
      [](const auto& body) -> const CommunicationIds* {
        if constexpr (requires { body.ids; }) return &body.ids;
        return nullptr;
      },
      message);
}

}  // namespace

Mad encode(const CmPacket& packet) {
  MadLayout mad{.header = {kBaseVersion, kCmClass, kCmClassVersion, kMethodSend}};
  mad.header.transaction_id.set(packet.transaction_id);
  mad.header.attribute_modifier.set(packet.ece_options);
  std::visit(
      [&mad]<class Message>(const Message& message) {
        mad.header.attribute_id.set(static_cast<std::uint16_t>(Message::kAttribute));
        mad.body = std::bit_cast<Bytes<kCmMessageSize>>(message);
      },
      packet.message);
  return std::bit_cast<Mad>(mad);
}

Result<CmPacket> decode(std::span<const std::uint8_t> mad) {
  if (mad.size() != kMadSize) return Error{EBADMSG, "a MAD has {} bytes, not {}", mad.size(), kMadSize};
  MadLayout layout;
  std::memcpy(&layout, mad.data(), sizeof layout);
  const MadHeader& header = layout.header;
  if (header.base_version != kBaseVersion || header.management_class != kCmClass ||
      header.class_version != kCmClassVersion || header.method != kMethodSend) {
    return Error{EBADMSG,
                 "a MAD of version {}, class {x}, class version {} and method {x} is no CM message",
                 header.base_version,
                 header.management_class,
                 header.class_version,
                 header.method};
  }
  VERBENA_TRY_LET(message, decode_body(CmAttribute{header.attribute_id.get()}, layout.body));
  return CmPacket{message, header.transaction_id.get(), header.attribute_modifier.get()};
}

std::optional<ServiceRequest> service_request(const CmMessage& message) {
  if (const auto* req = std::get_if<Req>(&message)) return ServiceRequest{req->service_id.get(), req->private_data};
  if (const auto* req = std::get_if<SidrReq>(&message)) return ServiceRequest{req->service_id.get(), req->private_data};
  return std::nullopt;
}

std::uint32_t receiver_id(const CmMessage& message) {
  if (const auto* reply = std::get_if<SidrRep>(&message)) return reply->request_id.get();
  const CommunicationIds* ids = ids_of(message);
  return ids != nullptr ? ids->remote.get() : 0;
}

std::uint32_t sender_id(const CmMessage& message) {
  if (const auto* req = std::get_if<Req>(&message)) return req->local_id.get();
  if (const auto* req = std::get_if<SidrReq>(&message)) return req->request_id.get();
  const CommunicationIds* ids = ids_of(message);
  return ids != nullptr ? ids->local.get() : 0;
}

std::optional<CmPacket> response_if_unmatched(const CmPacket& packet) {
  if (const auto* dreq = std::get_if<Dreq>(&packet.message)) {
    return CmPacket{Drep{.ids = {dreq->ids.remote, dreq->ids.local}}, packet.transaction_id};
  }
  if (!service_request(packet.message)) return std::nullopt;
  return rejection_of(packet, kRejectInvalidServiceId);
}

CmPacket rejection_of(const CmPacket& packet, std::uint16_t reason) {
  if (const auto* request = std::get_if<SidrReq>(&packet.message)) {
    const std::uint8_t status = reason == kRejectInvalidServiceId ? kSidrUnsupported : kSidrRejected;
    return {SidrRep{.request_id = request->request_id, .status = status, .service_id = request->service_id},
            packet.transaction_id};
  }
  Rej rej{};
  rej.ids.local.set(receiver_id(packet.message));
  rej.ids.remote.set(sender_id(packet.message));
  rej.answered.set(std::holds_alternative<Req>(packet.message) ? kAnswersReq : kAnswersRep);
  rej.reason.set(reason);
  return {rej, packet.transaction_id};
}

}  // namespace verbena::wire
