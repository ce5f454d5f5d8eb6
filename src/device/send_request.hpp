// A send work request, as it is stored in a slot of a send queue.
#pragma once

#include <span>

#include "device/operation.hpp"
#include "device/route.hpp"
#include "shm/access.hpp"

namespace verbena::device {

// Its gather list, or its inline data, follows it.
struct SendRequest {
  // Bits of `flags`, beside those of ibv_send_flags.
  static constexpr std::uint16_t kInjectsFailure = 1U << 15;  // --fault is to fail it.
  static constexpr std::uint16_t kForeignAddress = 1U << 14;  // Its address handle is of another protection domain.

  struct Remote {  // RDMA and atomics.
    std::uint64_t address;
    std::uint64_t compare_add;
    std::uint64_t swap;
    std::uint32_t rkey;
  };
  struct Datagram {
    shm::Route route;
    std::uint32_t qp_number;
    std::uint32_t qkey;
    std::uint32_t address_handle;  // The handle's serial number.
  };
  struct Bind {  // Names the window and the region by their keys, since they may be gone when it runs.
    std::uint64_t address;
    std::uint64_t length;
    std::uint32_t window;
    std::uint32_t new_rkey;
    std::uint32_t region_lkey;
    std::uint32_t access;
  };

  std::uint64_t wr_id;
  std::uint64_t length;
  const Operation* operation;
  std::uint32_t immediate;  // Or the key to invalidate.
  std::uint32_t srq_number;
  std::uint16_t flags;
  std::uint16_t sge_count;
  std::uint32_t polls_before;  // The send CQ's count of polls when it was posted.
  union {
    Remote remote;
    Datagram datagram;
    Bind bind;
  };

  std::uint32_t opcode() const { return operation - kOperations.data(); }
  bool is_inline() const { return (flags & IBV_SEND_INLINE) != 0; }

  std::byte* trailer() { return reinterpret_cast<std::byte*>(this + 1); }
  std::span<const ibv_sge> gather_list() const { return {reinterpret_cast<const ibv_sge*>(this + 1), sge_count}; }
};

inline shm::Access access_of(const SendRequest& request) {
  using Kind = shm::Access::Kind;
  switch (request.operation->kind) {
    case Operation::Kind::read: return {Kind::read};
    case Operation::Kind::atomic_write: return {Kind::store};
    case Operation::Kind::atomic:
      return {request.operation->completion == IBV_WC_COMP_SWAP ? Kind::compare_swap : Kind::fetch_add,
              request.remote.compare_add, request.remote.swap};
    default: return {Kind::write};
  }
}

}  // namespace verbena::device
