#include "device/delivery.hpp"

#include "device/grh.hpp"

namespace verbena::device {

void place_page_by_page(const AddressSpace& memory, Buffer rest, const std::byte* bytes) {
  while (rest.length != 0) {
    const std::uint32_t size =
        std::min<std::uint64_t>(rest.length, os::page_floor(rest.address) + os::page_size() - rest.address);
    Buffers page;
    page.add({rest.address, size, rest.key, rest.record});
    if (!memory.redirect(page) && os::fault_in(page.begin()->address, size, true)) page.scatter(0, bytes, size);
    rest.address += size;
    rest.length -= size;
    bytes += size;
  }
}

MaybeFault place_datagram(const ReceiveBuffers& to, std::uint32_t pd, config::LinkLayer link_layer,
                          const Arrival& arrival, ibv_wc& wc) {
  Buffers buffers;
  if (MaybeFault fault = check_scatter_list({&to.keys, pd, 0}, to.request, kGrhSize + arrival.length, buffers)) {
    if (!fault->is(faults::kReceiveLength)) return fault;
    std::uint64_t room = 0;
    for (const ibv_sge& sge : to.request.scatter_list()) room += sge.length;
    return Fault{
        faults::kReceiveLength,
        "it has room for {} bytes, but the datagram needs {} + 40; a UD receive begins with 40 bytes for the GRH", room,
        arrival.length};
  }
  if (MaybeFault fault = to.memory.prepare_access(faults::kReceiveProtection, buffers, true)) return fault;
  for (const Buffer& buffer : buffers) {
    if (to.may_be_unmapped && !os::fault_in(buffer.address, buffer.length, true)) return std::nullopt;
  }
  const shm::Route& route = *arrival.route;

  if (route.is_global) {
    const GrhArea grh = make_grh(route, link_layer, arrival.length, (wc.wc_flags & IBV_WC_WITH_IMM) != 0);
    buffers.scatter(0, reinterpret_cast<const std::byte*>(grh.data()), kGrhSize);
    wc.wc_flags |= IBV_WC_GRH;
  }
  buffers.scatter(kGrhSize, arrival.payload, arrival.length);
  wc.byte_len += kGrhSize;
  wc.sl = link_layer == config::LinkLayer::ethernet ? network_header_type(route) : route.service_level;
  return std::nullopt;
}

}  // namespace verbena::device
