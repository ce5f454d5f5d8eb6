// The hooks through which --check follows all that a program does with its objects. Without a watcher, each costs a
// branch. Thread-safe, and unless noted a call takes no lock of the device.
#pragma once

#include "device/fault.hpp"
#include "device/send_request.hpp"
#include "device/work_queue.hpp"
#include "os/address_range.hpp"
#include "report/message_name.hpp"

namespace verbena::device {

class Context;
class MemoryRegion;
class Object;
class QueuePair;

class Watcher {
 public:
  virtual ~Watcher() = default;

  virtual void on_made(Object& object) = 0;
  virtual void on_destroyed(const Object& object) = 0;  // Also after a creation that has failed.
  virtual void on_closing(const Context& context) = 0;
  virtual void before_exit() = 0;
  // About the program's current call.
  virtual void warn(MessageName name, const Error& subject, const Error& reason) = 0;

  virtual void on_registered(const MemoryRegion& region) = 0;
  virtual void on_revoked(const MemoryRegion& region) = 0;  // The caller holds no lock, and this may wait for peers.
  // Called at the responder before a peer's request uses a valid rkey. False if that memory has been unmapped.
  virtual bool check_remote_use(std::uint32_t rkey, os::AddressRange memory) = 0;
  // Called at the requester when the peer's check_remote_use has returned false for the QP's oldest request.
  virtual void on_stale_rkey(std::uint32_t qp_number, std::uint32_t rkey) = 0;

  virtual void before_inlining(os::AddressRange data) = 0;
  virtual void on_send_posted(const WorkQueue& queue, const SendRequest& request) = 0;
  // Before each attempt at the request that follows the oldest `in_flight`. A verdict of "waiting" delays it.
  virtual Verdict before_attempt(const WorkQueue& queue, std::uint32_t in_flight) = 0;
  virtual void on_not_ready(const WorkQueue& queue, std::uint8_t rnr_timer) = 0;
  virtual void on_send_finished(const WorkQueue& queue, bool succeeded) = 0;

  // Returns the request to post instead, valid until the thread's next call. An SRQ passes the completion's `mark`.
  virtual const ibv_recv_wr& on_receive_posted(const WorkQueue& queue, const ibv_recv_wr& wr, std::uint32_t mark) = 0;

  // Before the program sees the entry, which this may change.
  virtual void on_polled(Completion& entry) = 0;
  virtual void on_purged(const Completion& entry) = 0;
  // The QP's requests are gone, and no peer is using them.
  virtual void on_reset(const QueuePair& qp, bool had_failed) = 0;
};

}  // namespace verbena::device
