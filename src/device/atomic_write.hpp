// Atomic write came with rdma-core 44. A build on older headers serves it too, to programs built on newer ones.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#if defined(VERBENA_LACKS_ATOMIC_WRITE)
inline constexpr auto IBV_WR_ATOMIC_WRITE = static_cast<ibv_wr_opcode>(15);
inline constexpr auto IBV_WC_ATOMIC_WRITE = static_cast<ibv_wc_opcode>(9);
inline constexpr unsigned IBV_QP_EX_WITH_ATOMIC_WRITE = 1 << 12;

namespace verbena::device {
struct ExtendedQp : ibv_qp_ex {
  void (*wr_atomic_write)(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, const void* value);
};
}  // namespace verbena::device

inline void ibv_wr_atomic_write(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, const void* value) {
  static_cast<verbena::device::ExtendedQp*>(qp)->wr_atomic_write(qp, rkey, address, value);
}
#else
namespace verbena::device {
using ExtendedQp = ibv_qp_ex;
}  // namespace verbena::device
#endif
