// How a work request can end: the classes of error, a fault with its reason, and the verdict on one attempt.
#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "base/error.hpp"
#include "shm/records.hpp"

namespace verbena::device {

// What a kind of fault does at the two ends of a reliable connection. On UC and UD the requester never hears of the
// responder's faults, and the responder drops the message unless the fault is in its own receive request.
struct ErrorClass {
  // Which of the QP's retry counts the requester uses up before the request fails.
  enum class Retry : std::uint8_t { never, timeout, rnr };

  ibv_wc_status requester;
  bool at_responder = false;  // The responder's QP goes to the error state too.
  // If the message has a receive request, that completes with `receive`; if not, `notice` raises an asynchronous event.
  ibv_wc_status receive = IBV_WC_SUCCESS;
  std::uint32_t notice = 0;

  Retry retry = Retry::never;

  bool is_in_receive_request() const { return at_responder && notice == 0; }
  bool operator==(const ErrorClass&) const = default;
};

namespace faults {

inline constexpr ErrorClass kLocalProtection{IBV_WC_LOC_PROT_ERR};
inline constexpr ErrorClass kLocalLength{IBV_WC_LOC_LEN_ERR};
inline constexpr ErrorClass kLocalOperation{IBV_WC_LOC_QP_OP_ERR};
inline constexpr ErrorClass kBind{IBV_WC_MW_BIND_ERR};
inline constexpr ErrorClass kBadResponse{IBV_WC_BAD_RESP_ERR};
inline constexpr ErrorClass kOutOfResources{IBV_WC_GENERAL_ERR};

inline constexpr ErrorClass kNoAnswer{.requester = IBV_WC_RETRY_EXC_ERR, .retry = ErrorClass::Retry::timeout};
inline constexpr ErrorClass kReceiverNotReady{.requester = IBV_WC_RNR_RETRY_EXC_ERR, .retry = ErrorClass::Retry::rnr};
inline constexpr ErrorClass kPeerDead{IBV_WC_RETRY_EXC_ERR};

inline constexpr ErrorClass kRemoteAccess{IBV_WC_REM_ACCESS_ERR, true, IBV_WC_LOC_ACCESS_ERR, shm::kNoticeAccessError};
inline constexpr ErrorClass kForbiddenRequest{IBV_WC_REM_INV_REQ_ERR, true, IBV_WC_SUCCESS, shm::kNoticeAccessError};
inline constexpr ErrorClass kMalformedRequest{IBV_WC_REM_INV_REQ_ERR, true, IBV_WC_SUCCESS, shm::kNoticeRequestError};
inline constexpr ErrorClass kReceiveLength{IBV_WC_REM_INV_REQ_ERR, true, IBV_WC_LOC_LEN_ERR};
inline constexpr ErrorClass kReceiveProtection{IBV_WC_REM_OP_ERR, true, IBV_WC_LOC_PROT_ERR};

}  // namespace faults

// Why a work request fails.
struct Fault {
  template <class... Values>
  [[gnu::cold, gnu::noinline]] Fault(const ErrorClass& kind, const char* rule, Values... values)
      : error_class(kind), why(0, rule, values...) {}
  Fault(const ErrorClass& kind, const Error& reason) : error_class(kind), why(reason) {}

  bool is(const ErrorClass& kind) const { return error_class == kind; }

  ErrorClass error_class;
  Error why;
  std::uint8_t rnr_timer = 0;  // With kReceiverNotReady, the responder's min_rnr_timer.
};

// Empty if the rule holds.
using MaybeFault = std::optional<Fault>;

// How far an attempt at a work request has got.
class [[nodiscard]] Verdict {
 public:
  enum class Kind : std::uint8_t {
    done,
    waiting,    // The request is retried until what it waits for has come.
    in_flight,  // The link has taken the request, and will report its outcome.
    failed,     // This attempt failed. The fault says whether the QP's retries apply.
  };

  static Verdict done() { return Verdict{Kind::done}; }
  static Verdict in_flight() { return Verdict{Kind::in_flight}; }
  static Verdict waiting(const char* why) { return {Kind::waiting, Fault{{}, why}}; }
  Verdict(const Fault& fault) : Verdict(Kind::failed, fault) {}

  Kind kind() const { return kind_; }
  bool is_done() const { return kind_ == Kind::done; }
  bool is_waiting() const { return kind_ == Kind::waiting; }
  bool has_failed() const { return kind_ == Kind::failed; }
  const Fault& fault() const { return fault_; }  // If it has failed.
  Error& why() { return fault_.why; }            // If it has failed or is waiting.
  const Error& why() const { return fault_.why; }

 private:
  explicit Verdict(Kind kind) : kind_(kind) {}
  Verdict(Kind kind, const Fault& fault) : kind_(kind), fault_(fault) {}

  Kind kind_;
  union {  // Left uninitialised where it is not used: clearing it would cost more than a small request.
    Fault fault_;
  };
};

// Returns the verdict from the calling function, unless it is "done".
#define VERBENA_UNLESS_DONE(expression)                                                \
  if (const device::Verdict verdict_ = (expression); !verdict_.is_done()) [[unlikely]] \
  return verdict_

}  // namespace verbena::device
