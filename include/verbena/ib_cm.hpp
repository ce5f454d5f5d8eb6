// The InfiniBand connection manager. Link with -lverbena_cm -libverbs; docs/connections.md is the manual.
#pragma once

#include <verbena/ib_cm_messages.hpp>

#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace verbena::ib_cm {
class IdCore;          // The library's own.
inline namespace v1 {  // Part of every symbol's name. An incompatible interface gets another.

// Success (`{}`), or an errno value with the reason for it.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(int code, std::string reason) : code_(code), reason_(std::move(reason)) {}

  explicit operator bool() const { return code_ == 0; }
  int code() const { return code_; }
  const std::string& reason() const { return reason_; }

 private:
  int code_ = 0;
  std::string reason_;
};

// A value, or the failure that left none. Test it before looking at the value.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status failure) : status_(std::move(failure)) {}

  explicit operator bool() const { return static_cast<bool>(status_); }
  const Status& status() const { return status_; }
  T& operator*() & { return value_; }
  const T& operator*() const& { return value_; }
  T&& operator*() && { return std::move(value_); }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

 private:
  T value_{};
  Status status_;
};

// Narrows a listener to the requests whose private data holds `bytes` at `offset`.
struct Comparison {
  Bytes bytes{};
  std::size_t offset = 0;
};

class Id;
class IdRef;

// All callbacks of a process run one at a time, in order, on a thread that starts with its first Id. They may call
// anything here. The spans of an event are valid until the callback returns. A callback that returns failure, or
// throws, destroys the id that it was given.
using Callback = std::function<Status(const IdRef& id, const Event& event)>;
// Is given a REQ or a SIDR_REQ and the new id that is to answer it. The id starts with the listener's Callback.
using RequestCallback = std::function<Status(Id id, const Event& request)>;

// Names an id without owning it. Any thread may use one. Calls fail with EBADF once the id is destroyed, and in a
// forked child; and with EINVAL for a value out of range or in a state that does not allow them.
class __attribute__((visibility("default"))) IdRef {
 public:
  IdRef() = default;

  Status set_callback(Callback on_event) const;

  // EADDRINUSE if another listener of the fabric could take the same request.
  Status listen(std::uint64_t service_id, RequestCallback on_request, const Comparison& comparison = {}) const;

  // A REQ, REP, DREQ, LAP or SIDR_REQ is repeated until it is answered or a Timeout arrives.
  Status send(const Message& message) const;

  // For two ends that both connect, in either order. One is given the other's REQ on this same id and answers with a
  // REP; the other is given that REP. `comparison` says which REQs are the peer's.
  Status send_peer_to_peer(const Req& req, const Comparison& comparison = {}) const;

  // What takes the connection's QP to IBV_QPS_INIT, IBV_QPS_RTR or IBV_QPS_RTS. The last two are known once a REQ or a
  // REP has arrived, and arm the alternate path of the REQ.
  Result<QpAttributes> qp_attributes(ibv_qp_state state) const;
  // What loads and arms, in a QP at RTS, the path of the LAP that has just arrived or been accepted.
  Result<QpAttributes> alternate_path_attributes() const;
  // For ibv_create_ah, to reach the QP that a SIDR_REP names.
  Result<ibv_ah_attr> address_vector(const Path& path) const;

  // Reports that data has arrived before the RTU (IBV_EVENT_COMM_EST). EISCONN if the RTU came first.
  Status establish() const;
  // Reports that the QP has moved to its alternate path (IBV_EVENT_PATH_MIG). The CM's messages follow it there.
  Status migrate() const;

  State state() const;  // Idle once destroyed.

  // Sends the REJ, DREQ, DREP or SIDR_REP that the state calls for, and stops repeating what the id had sent. Only a
  // DREQ is still seen through, so that no peer stays connected to nobody. Waits for the id's running callback unless
  // called from it; no callback starts afterwards. Harmless if repeated.
  void destroy() const noexcept;

  bool operator==(const IdRef&) const = default;

  explicit IdRef(std::shared_ptr<IdCore> core) : core_(std::move(core)) {}

 private:
  std::shared_ptr<IdCore> core_;
};

// Owns an id: a listener, or one end of one connection at a time.
class __attribute__((visibility("default"))) Id : public IdRef {
 public:
  // `context` is needed only during the call.
  static Result<Id> create(ibv_context* context, Callback on_event);

  using IdRef::IdRef;
  Id() = default;
  Id(Id&&) noexcept = default;
  Id& operator=(Id&& other) noexcept {
    Id replaced{std::move(other)};
    std::swap<IdRef>(*this, replaced);
    return *this;
  }
  ~Id() { destroy(); }
};

}  // namespace v1
}  // namespace verbena::ib_cm
