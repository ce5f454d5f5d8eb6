#include "support/request.hpp"

#include <vector>

#include "device/atomic_write.hpp"
#include "support/checks.hpp"

namespace verbena::test {
namespace {

ibv_sge* first_of(const Sges& sges) { return const_cast<ibv_sge*>(sges.list.data()); }

ibv_send_wr to_send_wr(const Request& request, ibv_qp_type type) {
  ibv_send_wr wr{.wr_id = request.id,
                 .sg_list = first_of(request.sges),
                 .num_sge = request.sges.count,
                 .opcode = request.opcode,
                 .send_flags = request.flags};
  if (request.opcode != IBV_WR_BIND_MW) wr.imm_data = has_immediate(request.opcode) ? request.immediate : request.rkey;
  if (type == IBV_QPT_UD) {
    wr.wr.ud = {request.ah, request.remote_qpn, request.remote_qkey};
  } else if (is_atomic(request.opcode)) {
    wr.wr.atomic = {request.remote_address, request.compare_add, request.swap, request.rkey};
  } else {
    wr.wr.rdma = {request.remote_address, request.rkey};
  }
  wr.qp_type.xrc.remote_srqn = request.remote_srqn;
  wr.bind_mw = {request.window, request.rkey, request.bind};
  return wr;
}

// Returns whether the operation takes data.
bool begin_operation(ibv_qp_ex* qp, const Request& request) {
  const std::uint32_t rkey = request.rkey;
  const std::uint64_t address = request.remote_address;
  switch (static_cast<int>(request.opcode)) {
    case IBV_WR_SEND: ibv_wr_send(qp); return true;
    case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, request.immediate); return true;
    case IBV_WR_SEND_WITH_INV: ibv_wr_send_inv(qp, rkey); return true;
    case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, rkey, address); return true;
    case IBV_WR_RDMA_WRITE_WITH_IMM: ibv_wr_rdma_write_imm(qp, rkey, address, request.immediate); return true;
    case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, rkey, address); return true;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: ibv_wr_atomic_fetch_add(qp, rkey, address, request.compare_add); return true;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      ibv_wr_atomic_cmp_swp(qp, rkey, address, request.compare_add, request.swap);
      return true;
    case IBV_WR_ATOMIC_WRITE:
      ibv_wr_atomic_write(qp, rkey, address, reinterpret_cast<const void*>(request.sges.list[0].addr));
      return false;
    case IBV_WR_BIND_MW: ibv_wr_bind_mw(qp, request.window, rkey, &request.bind); return false;
    case IBV_WR_LOCAL_INV: ibv_wr_local_inv(qp, rkey); return false;
    default: give_up("there is no ibv_wr_* call for this opcode");
  }
}

void set_data(ibv_qp_ex* qp, const Request& request) {
  const std::span sges{request.sges.list.data(), static_cast<std::size_t>(request.sges.count)};
  if ((request.flags & IBV_SEND_INLINE) == 0) {
    if (sges.size() == 1) return ibv_wr_set_sge(qp, sges[0].lkey, sges[0].addr, sges[0].length);
    return ibv_wr_set_sge_list(qp, sges.size(), sges.data());
  }
  std::vector<ibv_data_buf> pieces;
  for (const ibv_sge& sge : sges) pieces.push_back({reinterpret_cast<void*>(sge.addr), sge.length});
  if (pieces.size() == 1) return ibv_wr_set_inline_data(qp, pieces[0].addr, pieces[0].length);
  ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
}

template <class Wr, class Post>
Posted link_and_post(std::vector<Wr>& chain, const Post& post) {
  for (std::size_t i = 1; i < chain.size(); ++i) chain[i - 1].next = &chain[i];
  Wr* bad = nullptr;
  const int error = post(chain.data(), &bad);
  if (error != 0 && bad == nullptr) give_up("a refused post did not set bad_wr");
  return {error, error == 0 ? chain.size() : static_cast<std::size_t>(bad - chain.data())};
}

}  // namespace

Posted post_chain(ibv_qp* qp, std::span<const Request> requests) {
  std::vector<ibv_send_wr> chain;
  for (const Request& request : requests) chain.push_back(to_send_wr(request, qp->qp_type));
  return link_and_post(chain, [qp](ibv_send_wr* first, ibv_send_wr** bad) { return ibv_post_send(qp, first, bad); });
}

int post_batch(ibv_qp* qp, std::span<const Request> requests) {
  ibv_qp_ex* extended = must(ibv_qp_to_qp_ex(qp));
  ibv_wr_start(extended);
  for (const Request& request : requests) {
    extended->wr_id = request.id;
    extended->wr_flags = request.flags & ~unsigned{IBV_SEND_INLINE};
    const bool takes_data = begin_operation(extended, request);
    if (qp->qp_type == IBV_QPT_UD) ibv_wr_set_ud_addr(extended, request.ah, request.remote_qpn, request.remote_qkey);
    if (qp->qp_type == IBV_QPT_XRC_SEND) ibv_wr_set_xrc_srqn(extended, request.remote_srqn);
    if (takes_data) set_data(extended, request);
  }
  return ibv_wr_complete(extended);
}

Posted post_receives(ibv_qp* qp, ibv_srq* srq, std::span<const Receive> receives) {
  std::vector<ibv_recv_wr> chain;
  for (const Receive& receive : receives) {
    chain.push_back({.wr_id = receive.id, .sg_list = first_of(receive.sges), .num_sge = receive.sges.count});
  }
  return link_and_post(chain, [qp, srq](ibv_recv_wr* first, ibv_recv_wr** bad) {
    return srq != nullptr ? ibv_post_srq_recv(srq, first, bad) : ibv_post_recv(qp, first, bad);
  });
}

}  // namespace verbena::test
