#include "device/receive_queue.hpp"

namespace verbena::device {

void push_flushed_receive(CompletionQueue& cq, WorkQueue& queue, std::uint32_t mark, const ReceiveRequest& request,
                          std::uint32_t qp_number) {
  const ibv_wc wc{.wr_id = request.wr_id, .status = IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV, .qp_num = qp_number};
  cq.push(queue, mark, true).wc = wc;
}

Result<std::unique_ptr<ReceiveQueue>> ReceiveQueue::create(QueueHeap& heap, std::uint32_t max_wr,
                                                           std::uint32_t max_sge) {
  // With a slot to spare, the next one to fill is never one that a requester is reading.
  RingPlace place{.slots = std::bit_ceil(max_wr + 1), .stride = ReceiveRequest::stride(max_sge)};
  VERBENA_TRY_LET(block, heap.allocate(std::uint64_t{place.slots} * place.stride));
  place.offset = block.offset();
  return std::make_unique<ReceiveQueue>(std::move(block), place, max_wr, max_sge);
}

ReceiveQueue::ReceiveQueue(QueueHeap::Block block, const RingPlace& place, std::uint32_t max_wr, std::uint32_t max_sge)
    : ring_(block.data(), place), max_wr_(max_wr), max_sge_(max_sge), place_(place), block_(std::move(block)) {}

void ReceiveQueue::clear() {
  block_.clear();
  posted_ = completed_ = 0;
  retired_.store(0);
}

}  // namespace verbena::device
