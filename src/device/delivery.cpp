// The owner's half of receiving: from an arrival to a completion.
#include "config/identity.hpp"
#include "device/completion_queue.hpp"
#include "device/grh.hpp"
#include "device/key_rules.hpp"
#include "device/queue_pair.hpp"
#include "device/shared_receive_queue.hpp"
#include "report/names.hpp"
#include "report/report.hpp"

namespace verbena::device {
namespace {

// The message came before the program changed the region's memory. On an adapter its bytes would have gone into the
// old pages, so those for a page that is lost are dropped.
[[gnu::noinline]] void place_page_by_page(Device& device, Buffer rest, const std::byte* bytes) {
  while (rest.length != 0) {
    const std::uint32_t size =
        std::min<std::uint64_t>(rest.length, os::page_floor(rest.address) + os::page_size() - rest.address);
    Buffers page;
    page.add({rest.address, size, rest.key, rest.record});
    if (!device.page_watch().redirect(page) && os::fault_in(page.begin()->address, size, true))
      page.scatter(0, bytes, size);
    rest.address += size;
    rest.length -= size;
    bytes += size;
  }
}

// The sender has checked the keys, and deregistration waits for this copy, so they need only be translated.
void place_payload(Device& device, const shm::ReceiveRequest& request, const Arrival& arrival, bool distrusts_buffers) {
  std::uint32_t done = 0;
  for (const ibv_sge* sge = request.scatter_list().data(); done < arrival.length; ++sge) {
    const std::uint32_t part = std::min(sge->length, arrival.length - done);
    if (part == 0) continue;
    const shm::KeyRecord& region = device.view().keys()[shm::key_index(sge->lkey)];
    const Buffer buffer{region.address_of(sge->addr), part, sge->lkey, &region};
    if (region.is_plain() && (!distrusts_buffers || os::fault_in(buffer.address, part, true))) [[likely]] {
      copy_bytes(buffer.data(), arrival.payload + done, part);
    } else {
      place_page_by_page(device, buffer, arrival.payload + done);
    }
    done += part;
  }
}

Verdict place_datagram(Device& device, std::uint32_t pd, const shm::ReceiveRequest& request, const Arrival& arrival,
                       bool distrusts_buffers, ibv_wc& wc) {
  Buffers buffers;
  if (Verdict fault = check_scatter_list({&device.view().keys(), pd, 0}, request, kGrhSize + arrival.length, buffers)) {
    if (!fault->is(faults::kReceiveLength)) return fault;
    std::uint64_t room = 0;
    for (const ibv_sge& sge : request.scatter_list()) room += sge.length;
    return Fault{
        faults::kReceiveLength,
        "it has room for {} bytes, but the datagram needs {} + 40; a UD receive begins with 40 bytes for the GRH", room,
        arrival.length};
  }
  if (Verdict fault = device.reach(faults::kReceiveProtection, buffers, true)) return fault;
  for (const Buffer& buffer : buffers) {
    if (distrusts_buffers && !os::fault_in(buffer.address, buffer.length, true)) return std::nullopt;
  }
  const shm::Route& route = *arrival.route;
  const config::LinkLayer link_layer = device.link_layer();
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

[[gnu::cold]] void report_failure(const ibv_wc& wc, const Error& why) {
  report(Error{0, "receive (wr_id {}, QP {x}) failed with {}", wc.wr_id, wc.qp_num, name_of(wc.status)}, why);
}

}  // namespace

void CompletionQueue::deliver(const Arrival& arrival) {
  Device& host = device();
  SharedReceiveQueue* srq = arrival.srq == shm::QpRecord::kNoSrq ? nullptr : host.srqs().find(arrival.srq);
  const bool is_xrc = srq != nullptr && srq->is_xrc();  // Then the QP may be another process's.
  QueuePair* qp = is_xrc ? nullptr : host.qps().find(shm::index_of_number(arrival.qp_number));
  const bool is_datagram = !is_xrc && arrival.route != nullptr;
  const bool is_too_late = is_datagram && qp->has_refused_datagram();

  const shm::ReceiveRequest* request = srq != nullptr ? srq->take(arrival.srq_request)
                                       : is_too_late  ? nullptr
                                                      : qp->receive_queue().take();
  if (request == nullptr) [[unlikely]] {
    if (srq == nullptr) qp->return_receive_credit();  // Two senders of datagrams counted on the same request.
    return;
  }
  WorkQueue& queue = srq != nullptr ? static_cast<WorkQueue&>(*srq) : qp->receive_queue();
  // The completions of a QP that is being reset are about to be purged, so its buffers are left alone.
  if (is_too_late || (distrusts_buffers_ && !is_xrc && qp->state() == IBV_QPS_RESET)) [[unlikely]]
    return push_flushed_receive(*this, queue, arrival.srq_request, *request, arrival.qp_number);

  const Operation& operation = *arrival.operation;
  const bool has_failed = arrival.status != IBV_WC_SUCCESS;
  Completion& entry = push(queue, arrival.srq_request, arrival.solicited || has_failed);
  entry.timestamp = arrival.timestamp;
  ibv_wc& wc =
      entry.wc = {.wr_id = request->wr_id,
                  .status = arrival.status,
                  .opcode = operation.kind == Operation::Kind::write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                  .byte_len = arrival.length,
                  .imm_data = arrival.immediate,
                  .qp_num = arrival.qp_number,
                  .src_qp = arrival.source_qp,
                  .wc_flags = operation.receive_flags,
                  .slid = host.link_layer() == config::LinkLayer::infiniband ? config::kPortLid : std::uint16_t{0}};
  if (is_datagram) {
    const std::uint32_t pd = srq != nullptr ? srq->record().pd : qp->record().pd;
    if (const Verdict fault = place_datagram(host, pd, *request, arrival, distrusts_buffers_, wc)) [[unlikely]] {
      wc.status = fault->consequence->receive;
      report_failure(wc, fault->why);
      if (!fault->is(faults::kReceiveLength)) qp->refuse_datagrams();  // Any stranger can send one that is too long.
      announce(entry, true);
    }
  } else if (has_failed) [[unlikely]] {
    report_failure(wc, arrival.reason != nullptr
                           ? *arrival.reason
                           : Error{0, "the message from QP {x} was refused; its sender has printed why", wc.src_qp});
  } else if (arrival.payload != nullptr) {
    place_payload(host, *request, arrival, distrusts_buffers_);
  }
}

}  // namespace verbena::device
