// The rules for two QPs that are meant to talk to each other, for every transport.
#pragma once

#include <bit>
#include <chrono>

#include "device/fault.hpp"
#include "device/send_request.hpp"

namespace verbena::device {

constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

constexpr ibv_mtu mtu_code(std::uint32_t bytes) { return static_cast<ibv_mtu>(std::countr_zero(bytes / 128)); }

// The number of packets of a message, and so of the PSNs that it uses.
constexpr std::uint32_t packet_count(std::uint64_t length, ibv_mtu mtu) {
  return length == 0 ? 1 : static_cast<std::uint32_t>((length - 1) >> (7 + mtu)) + 1;
}

inline constexpr std::uint8_t kRetryForEver = 7;  // An rnr_retry of 7 means no limit.

constexpr std::chrono::nanoseconds ack_timeout(std::uint8_t code) { return std::chrono::nanoseconds{4096LL << code}; }

constexpr std::chrono::microseconds rnr_delay(std::uint8_t code) {
  if (code < 2) return std::chrono::microseconds{code == 0 ? 655'360 : 10};
  return std::chrono::microseconds{(code % 2 == 0 ? 20 : 30) << (code / 2 - 1)};
}
static_assert(rnr_delay(3).count() == 30 && rnr_delay(12).count() == 640 && rnr_delay(31).count() == 491'520);

// Whether QP `number`, in the state `status`, accepts packets from a QP of type `sender` at all.
MaybeFault check_receives(std::uint32_t number, shm::StateWord status, const shm::QpRecord& responder,
                          ibv_qp_type sender);

// Whether `verbena fault` has left the path between the two QPs up.
MaybeFault check_path_up(const shm::QpRecord& requester, const shm::QpRecord& responder);

// Whether the responder is connected back to the requester.
MaybeFault check_connected_back(std::uint32_t requester_number, const shm::QpRecord& requester,
                                const shm::QpRecord& responder);

constexpr bool is_controlled_qkey(std::uint32_t qkey) { return (qkey >> 31) != 0; }

// A controlled Q_Key (top bit set) in a work request means that the QP's own Q_Key is sent.
inline std::uint32_t qkey_to_send(std::uint32_t requested, const shm::QpRecord& sender) {
  return is_controlled_qkey(requested) ? sender.attr.qkey : requested;
}

// Reports why a QP's message or packet was dropped, which an adapter does silently.
[[gnu::cold]] void report_drop(const Operation& operation, std::uint32_t from_qp, std::uint32_t to_qp,
                               const Error& why);
[[gnu::cold]] void report_long_wait(const SendRequest& request, std::uint32_t qp_number, const Error& why);
// For --check. Reports nothing if the RNR timer is short.
[[gnu::cold]] void warn_of_rnr_timer(const SendRequest& request, std::uint32_t qp_number, std::uint8_t timer);

[[gnu::cold]] Fault explain_not_ready(std::uint32_t qp_number, std::uint8_t rnr_retry);
[[gnu::cold]] Error explain_qkey(std::uint32_t sent, std::uint32_t expected);
[[gnu::cold]] Error explain_no_receive(std::uint32_t qp_number);
[[gnu::cold]] Fault explain_xrc_srq(std::uint32_t qp_number, std::uint32_t srq_number);
[[gnu::cold]] Fault explain_psn(std::uint32_t psn, std::uint32_t expected);
[[gnu::cold]] Fault explain_qp_right(const SendRequest& request);
[[gnu::cold]] Fault explain_mtu(const SendRequest& request, ibv_mtu requester, ibv_mtu responder);

// What a responder checks before it looks at keys. `reads_in_flight` includes this request.
inline MaybeFault check_request(const SendRequest& request, const ibv_qp_attr& requester, const ibv_qp_attr& responder,
                                std::uint32_t reads_in_flight) {
  const Operation& operation = *request.operation;
  if ((responder.qp_access_flags & operation.remote_right) != operation.remote_right) [[unlikely]] {
    return explain_qp_right(request);
  }
  if (requester.path_mtu != responder.path_mtu &&
      request.length > mtu_bytes(std::min(requester.path_mtu, responder.path_mtu))) [[unlikely]] {
    return explain_mtu(request, requester.path_mtu, responder.path_mtu);
  }
  if (operation.returns_data() && reads_in_flight > responder.max_dest_rd_atomic) [[unlikely]] {
    return Fault{faults::kForbiddenRequest,
                 "{} READs or atomics are in flight, but the target's{pid} max_dest_rd_atomic is {}; max_rd_atomic "
                 "must not exceed it",
                 reads_in_flight, responder.max_dest_rd_atomic};
  }
  const bool is_word = operation.kind == Operation::Kind::atomic || operation.kind == Operation::Kind::atomic_write;
  if (is_word && request.remote.address % 8 != 0) [[unlikely]] {
    return Fault{faults::kForbiddenRequest, "the remote address {x} is not a multiple of 8", request.remote.address};
  }
  return std::nullopt;
}

}  // namespace verbena::device
