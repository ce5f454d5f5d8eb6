#include "device/receive_queue.hpp"

#include <bit>

#include "device/device.hpp"

namespace verbena::device {

void push_flushed_receive(CompletionQueue& cq, WorkQueue& queue, std::uint32_t mark, const shm::ReceiveRequest& request,
                          std::uint32_t qp_number) {
  const ibv_wc wc{.wr_id = request.wr_id, .status = IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV, .qp_num = qp_number};
  cq.push(queue, mark, true).wc = wc;
}

Result<std::unique_ptr<ReceiveQueue>> ReceiveQueue::create(ProtectionDomain& pd, std::uint32_t max_wr,
                                                           std::uint32_t max_sge) {
  shm::RingPlace place{.slots = std::bit_ceil(max_wr + kSpareSlots), .stride = shm::ReceiveRequest::stride(max_sge)};
  VERBENA_TRY_LET(block, pd.device().heap().allocate(place.size()));
  place.offset = block.offset();
  VERBENA_TRY_LET(copies,
                  pd.allocate(std::bit_ceil(max_wr) * shm::ReceiveRequest::size(max_sge), ObjectKind::queue_pair));
  return std::make_unique<ReceiveQueue>(std::move(block), std::move(copies), place, max_wr, max_sge);
}

ReceiveQueue::ReceiveQueue(QueueHeap::Block block, ProtectionDomain::QueueMemory copies, const shm::RingPlace& place,
                           std::uint32_t max_wr, std::uint32_t max_sge)
    : ring_(block.data(), place),
      copies_(copies.get(), {.slots = std::bit_ceil(max_wr), .stride = shm::ReceiveRequest::size(max_sge)}),
      max_wr_(max_wr),
      max_sge_(max_sge),
      place_(place),
      block_(std::move(block)),
      copies_memory_(std::move(copies)) {}

void ReceiveQueue::clear() {
  block_.clear();
  posted_ = completed_ = 0;
  retired_.store(0);
}

}  // namespace verbena::device
