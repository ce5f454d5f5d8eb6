#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "base/error.hpp"
#include "shm/records.hpp"

namespace verbena::device {

// What a kind of fault does at the two ends of a reliable connection. On UC and UD the requester never hears of the
// responder's faults, and the responder drops the message unless the fault is in its own receive request.
struct Consequence {
  ibv_wc_status requester;
  bool at_responder = false;  // The responder's QP fails too.
  // If the message has a receive request, that completes with this status; if not, the notice becomes an event.
  ibv_wc_status receive = IBV_WC_SUCCESS;
  std::uint32_t notice = 0;

  bool is_in_receive_request() const { return at_responder && notice == 0; }
};

namespace faults {

inline constexpr Consequence kLocalProtection{IBV_WC_LOC_PROT_ERR};
inline constexpr Consequence kLocalLength{IBV_WC_LOC_LEN_ERR};
inline constexpr Consequence kLocalOperation{IBV_WC_LOC_QP_OP_ERR};
inline constexpr Consequence kBind{IBV_WC_MW_BIND_ERR};
inline constexpr Consequence kBadResponse{IBV_WC_BAD_RESP_ERR};
inline constexpr Consequence kOutOfResources{IBV_WC_GENERAL_ERR};

// No fault: the request has to wait for something that will come, and is tried again until it does.
inline constexpr Consequence kPending{IBV_WC_SUCCESS};
// No fault either: the link has taken the request, and will tell how it ends.
inline constexpr Consequence kInFlight{IBV_WC_SUCCESS};
// Nor this: the watcher makes the request late.
inline constexpr Consequence kHeld{IBV_WC_SUCCESS};
// The request is tried again until the QP's retries for it are used up.
inline constexpr Consequence kNoAnswer{IBV_WC_RETRY_EXC_ERR};
inline constexpr Consequence kReceiverNotReady{IBV_WC_RNR_RETRY_EXC_ERR};
// No retry can help.
inline constexpr Consequence kPeerDead{IBV_WC_RETRY_EXC_ERR};

inline constexpr Consequence kRemoteAccess{IBV_WC_REM_ACCESS_ERR, true, IBV_WC_LOC_ACCESS_ERR, shm::kNoticeAccessError};
inline constexpr Consequence kForbiddenRequest{IBV_WC_REM_INV_REQ_ERR, true, IBV_WC_SUCCESS, shm::kNoticeAccessError};
inline constexpr Consequence kMalformedRequest{IBV_WC_REM_INV_REQ_ERR, true, IBV_WC_SUCCESS, shm::kNoticeRequestError};
inline constexpr Consequence kReceiveLength{IBV_WC_REM_INV_REQ_ERR, true, IBV_WC_LOC_LEN_ERR};
inline constexpr Consequence kReceiveProtection{IBV_WC_REM_OP_ERR, true, IBV_WC_LOC_PROT_ERR};

}  // namespace faults

// Why a work request fails.
struct Fault {
  template <class... Values>
  [[gnu::cold, gnu::noinline]] Fault(const Consequence& kind, const char* rule, Values... values)
      : consequence(&kind), why(0, rule, values...) {}
  Fault(const Consequence& kind, const Error& reason) : consequence(&kind), why(reason) {}

  struct InFlight {};
  explicit Fault(InFlight /*tag*/) : consequence(&faults::kInFlight), why(0, "it is in flight") {}

  bool is(const Consequence& kind) const { return consequence == &kind; }

  const Consequence* consequence;
  Error why;
  std::uint8_t rnr_timer = 0;  // The responder's code, with kReceiverNotReady.
};

// Empty if the rule holds.
using Verdict = std::optional<Fault>;

// Not cold, as faults are.
inline Verdict in_flight() { return Verdict{std::in_place, Fault::InFlight{}}; }

}  // namespace verbena::device
