#include "wire/rdma_cm_header.hpp"

#include <bit>
#include <cstddef>
#include <cstring>

namespace verbena::wire {
namespace {

struct Layout {
  std::uint8_t version;
  Bits<7, 4> ip_version;
  BigEndian<2> source_port;
  Bytes<16> source;
  Bytes<16> destination;
};
static_assert(is_layout_of<Layout>(kRdmaCmHeaderSize) && offsetof(Layout, destination) == 20);

// Unlike in a GID, an IPv4 address stands behind twelve zero bytes.
Bytes<16> field_of(const IpAddress& address) {
  Bytes<16> field = address.bytes;
  if (address.is_ipv4()) field[10] = field[11] = 0;
  return field;
}

IpAddress address_of(const Bytes<16>& field, bool ipv4) {
  return ipv4 ? IpAddress::ipv4(field[12], field[13], field[14], field[15]) : IpAddress{field};
}

}  // namespace

Bytes<kRdmaCmHeaderSize> encode(const RdmaCmHeader& header) {
  Layout layout{.source = field_of(header.source), .destination = field_of(header.destination)};
  layout.ip_version.set(header.destination.is_ipv4() ? 4 : 6);
  layout.source_port.set(header.source_port);
  return std::bit_cast<Bytes<kRdmaCmHeaderSize>>(layout);
}

Result<RdmaCmHeader> decode_rdma_cm_header(std::span<const std::uint8_t> private_data) {
  Layout layout;
  if (private_data.size() < sizeof layout) {
    return Error{EBADMSG, "{} bytes of private data cannot hold the RDMA CM's header", private_data.size()};
  }
  std::memcpy(&layout, private_data.data(), sizeof layout);
  const std::uint8_t ip_version = layout.ip_version.get();
  if (layout.version != 0 || (ip_version != 4 && ip_version != 6)) {
    return Error{EBADMSG, "an RDMA CM header has version {} and IP version {}", layout.version, ip_version};
  }
  const bool ipv4 = ip_version == 4;
  const RdmaCmHeader header{address_of(layout.source, ipv4), address_of(layout.destination, ipv4),
                            layout.source_port.get()};
  if (header.source.is_ipv4() != header.destination.is_ipv4()) {
    return Error{EBADMSG, "an RDMA CM header mixes the families of {} and {}", header.source, header.destination};
  }
  return header;
}

}  // namespace verbena::wire
