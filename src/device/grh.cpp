#include "device/grh.hpp"

#include <bit>
#include <cstring>
#include <numeric>

#include "base/byte_order.hpp"
#include "device/attributes.hpp"
#include "wire/ip_header.hpp"

namespace verbena::device {
namespace {

constexpr std::uint32_t kIpv4Header = sizeof(wire::Ipv4Header), kUdpHeader = 8, kBth = 12, kDeth = 8, kImmediate = 4,
                        kIcrc = 4;
constexpr std::uint8_t kIbaTransport = 0x1b;  // The GRH's next header.
constexpr std::size_t kIpv4At = kGrhSize - kIpv4Header;

std::uint16_t checksum_of(const wire::Ipv4Header& header) {
  const auto words = std::bit_cast<std::array<std::uint32_t, kIpv4Header / 4>>(header);
  return wire::internet_checksum(std::accumulate(words.begin(), words.end(), std::uint64_t{0}));
}

std::uint32_t to_ipv4(const IpAddress& address) { return std::bit_cast<std::array<std::uint32_t, 4>>(address)[3]; }

IpAddress from_ipv4(const wire::Bytes<4>& bytes) { return IpAddress::ipv4(bytes[0], bytes[1], bytes[2], bytes[3]); }

Result<shm::Route> parse_grh(const ibv_grh& grh) {
  wire::Ipv4Header ipv4{};
  std::memcpy(&ipv4, reinterpret_cast<const std::uint8_t*>(&grh) + kIpv4At, sizeof ipv4);
  const std::uint32_t first_word = big_endian32(grh.version_tclass_flow);
  // What precedes an IPv4 header is arbitrary, and may look like version 6.
  if (ipv4.version_and_length >> 4 == 4 &&
      (first_word >> 28 != 6 || (ipv4.version_and_length == 0x45 && checksum_of(ipv4) == 0))) {
    return shm::Route{.source = from_ipv4(ipv4.source),
                      .destination = from_ipv4(ipv4.destination),
                      .traffic_class = ipv4.type_of_service,
                      .hop_limit = ipv4.time_to_live};
  }
  if (first_word >> 28 != 6) return Error{EPROTONOSUPPORT, "the GRH area holds neither an IPv4 nor an IPv6 header"};
  if (grh.next_hdr != wire::kUdpProtocol && grh.next_hdr != kIbaTransport)
    return Error{EPROTONOSUPPORT, "the GRH's next header is {}, which is neither UDP nor a BTH", grh.next_hdr};
  return shm::Route{.source = IpAddress::from_bytes(grh.sgid.raw),
                    .destination = IpAddress::from_bytes(grh.dgid.raw),
                    .flow_label = first_word & IB_GRH_FLOWLABEL_MASK,
                    .traffic_class = static_cast<std::uint8_t>(first_word >> 20),
                    .hop_limit = grh.hop_limit};
}

}  // namespace

GrhArea make_grh(const shm::Route& route, config::LinkLayer link_layer, std::uint32_t payload, bool has_immediate) {
  const bool is_roce = link_layer == config::LinkLayer::ethernet;
  const std::uint32_t following =
      (is_roce ? kUdpHeader : 0) + kBth + kDeth + (has_immediate ? kImmediate : 0) + (payload + 3) / 4 * 4 + kIcrc;
  if (is_roce && route.source.is_ipv4() && route.destination.is_ipv4()) {
    // Built from whole words: reading back a header that has been stored by fields would wait for the stores.
    const std::uint32_t first = 0x45U << 24 | std::uint32_t{route.traffic_class} << 16 | (kIpv4Header + following);
    const std::uint32_t third = std::uint32_t{route.hop_limit} << 24 | wire::kUdpProtocol << 16;
    const std::uint32_t source = to_ipv4(route.source), destination = to_ipv4(route.destination);
    const std::uint16_t check = wire::internet_checksum(std::uint64_t{first} + wire::kDontFragment + third +
                                                        big_endian32(source) + big_endian32(destination));
    return std::bit_cast<GrhArea>(
        std::array<std::uint32_t, kGrhSize / 4>{0, 0, 0, 0, 0, big_endian32(first), big_endian32(wire::kDontFragment),
                                                big_endian32(third | check), source, destination});
  }
  return std::bit_cast<GrhArea>(ibv_grh{
      .version_tclass_flow = big_endian32(6U << 28 | std::uint32_t{route.traffic_class} << 20 | route.flow_label),
      .paylen = big_endian16(following),
      .next_hdr = is_roce ? std::uint8_t{wire::kUdpProtocol} : kIbaTransport,
      .hop_limit = route.hop_limit,
      .sgid = std::bit_cast<ibv_gid>(route.source),
      .dgid = std::bit_cast<ibv_gid>(route.destination)});
}

Result<ibv_ah_attr> address_of_sender(const fabric::Session& session, std::uint8_t port, const ibv_wc& wc,
                                      const ibv_grh* grh) {
  VERBENA_TRY(check_port(port));
  ibv_ah_attr attr{.dlid = wc.slid, .sl = wc.sl, .src_path_bits = wc.dlid_path_bits, .port_num = port};
  if ((wc.wc_flags & IBV_WC_GRH) == 0) return attr;
  if (grh == nullptr) return Error{EINVAL, "the completion has IBV_WC_GRH, but grh is null"};
  VERBENA_TRY_LET(route, parse_grh(*grh));
  if (route.destination.is_multicast()) {
    return Error{EINVAL, "the datagram was sent to the group {}, which names no GID to answer from", route.destination};
  }
  const auto index = session.addresses().index_of(route.destination);
  if (!index) return Error{ENOENT, "the datagram was sent to {}, which is not a GID of the port", route.destination};
  attr.is_global = 1;
  attr.grh = {.dgid = std::bit_cast<ibv_gid>(route.source),
              .flow_label = route.flow_label,
              .sgid_index = static_cast<std::uint8_t>(*index),
              .hop_limit = route.hop_limit,
              .traffic_class = route.traffic_class};
  return attr;
}

}  // namespace verbena::device
