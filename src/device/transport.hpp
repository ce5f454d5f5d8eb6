// The interfaces between the device and the transports that carry its messages.
#pragma once

#include <memory>
#include <span>

#include "base/lock_rank.hpp"
#include "device/buffers.hpp"
#include "device/fault.hpp"
#include "device/key_rules.hpp"
#include "device/send_request.hpp"
#include "os/memory_map.hpp"
#include "shm/process_view.hpp"
#include "shm/wire_counters.hpp"

namespace verbena::device {

class CompletionQueue;
class QuietSenders;
class Watcher;

using RxLock = std::unique_lock<Mutex<LockRank::rx_path>>;

// The sending side of a QP, as its link sees it.
struct SendContext {
  const shm::QpRecord* record = nullptr;
  KeyScope scope{};
  Watcher* watcher = nullptr;
  QuietSenders* quiet_senders = nullptr;
  std::uint32_t number = 0;
  std::uint32_t next_psn = 0;
  std::uint32_t reads_in_flight = 0;  // How many an adapter could have outstanding, the current request included.
  bool blocks_own_multicast = false;
  bool signals_all = false;
  bool is_posting = false;  // The link is being called from the program's own post.
};

// Carries a QP's requests to its peer or peers, from RTR until it is reset. Calls on one link do not overlap.
class Link {
 public:
  virtual ~Link() = default;

  // The QP's attributes now name its peer.
  virtual void connect() = 0;
  // The QP's attributes have been set or changed.
  virtual void on_modified() {}
  // Executes the request, whose own memory is `buffers`. After "waiting", or a fault that is retried, it is called
  // again with the same request, and resumes it. A READ or atomic without buffers has its response discarded.
  virtual Verdict execute(const SendRequest& request, const Buffers& buffers) = 0;
  // The fast path, for a SEND or RDMA WRITE of a few bytes in one piece when nothing is waiting. It either does the
  // whole request or returns false having sent nothing, and then execute() gets it: every refusal comes from there.
  virtual bool try_fast_path(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) = 0;
  // A link may answer execute() with "in flight". While any request is, it answers "waiting" for one that cannot be.
  // They stay in their slots until they have an outcome, and launch() follows each run of them.
  virtual void launch() {}
  // The outcome of the oldest request in flight, given once for each, or "in flight" if it has none yet. "Waiting"
  // gives back all that are in flight, to be executed again.
  virtual Verdict take_outcome() { return Verdict::done(); }
  enum class Outcomes : std::uint8_t {
    announced,  // The link puts the QP in the backlog when one is ready.
    polled,     // Every poll has to ask.
    unawaited   // The one request in flight is unsignalled, so it is enough to ask at the next post, or after a while.
  };
  virtual Outcomes outcomes() const { return Outcomes::announced; }
  // A request is waiting for those in flight, whose outcomes are not announced. The link waits briefly for them.
  virtual void await_outcomes() {}
  // Whether the peer may be using the waiting request's buffers, under a hazard guard on this QP.
  virtual bool lends_buffers() const { return false; }
  // The request has waited long, and is about to be retried only now and then. The link asks the peer to wake the QP
  // when it has cause, if it can. False if the request has to be retried at every chance instead.
  virtual bool ask_to_be_woken() { return false; }
  // Gives up the requests that are waiting or in flight.
  virtual void cancel() = 0;
  // Whether the other end could follow a migration, if the link can see that for itself.
  virtual bool peer_can_migrate() { return false; }
};

// A message that has reached a receive queue, or the error that its receive request completes with.
struct Arrival {
  const Operation* operation;
  const std::byte* payload;  // Null if the bytes are already in place.
  const shm::Route* route;   // Set only for a datagram, whose receive request has not been checked yet.
  const Error* reason;       // Why it failed, if this process knows.
  std::uint64_t timestamp;
  ibv_wc_status status;
  std::uint32_t length;
  std::uint32_t immediate;
  std::uint32_t qp_number;
  std::uint32_t source_qp;
  std::uint32_t srq;  // The index of the SRQ whose request has been claimed, or QpRecord::kNoSrq.
  std::uint32_t srq_request;
  bool solicited;
};

// The arrivals that wait for one CQ. Called with that CQ locked.
class Inbox {
 public:
  virtual ~Inbox() = default;

  // Hands all that has arrived to CompletionQueue::deliver, each sender's in order.
  virtual void drain(CompletionQueue& cq) = 0;
  // Frees what a dead sender used. Its arrivals have been drained.
  virtual void forget(shm::ProcessId sender) = 0;
};

// Keeps a region's pages within reach of peers.
class SharedMapping {
 public:
  virtual ~SharedMapping() = default;
  virtual shm::Placement placement() const = 0;
  virtual bool has_moved_pages() const = 0;  // If so, the areas that map the region have changed.
};

// Lets peers map registered memory, which is the quickest way for them to reach it. Thread-safe.
class MemorySharing {
 public:
  virtual ~MemorySharing() = default;

  // `areas` map all of `range`. They are empty for an on-demand region, or if the memory map cannot be read.
  virtual std::unique_ptr<SharedMapping> share(os::AddressRange range, std::span<const os::MappedArea> areas) = 0;
  virtual void before_fork() = 0;
  virtual void after_fork() = 0;  // In both processes.
};

// Finds the processes of the fabric. Thread-safe.
class ProcessFinder {
 public:
  virtual Result<std::shared_ptr<shm::ProcessView>> view_of(std::uint32_t slot) = 0;

 protected:
  ~ProcessFinder() = default;
};

// Carries messages between the processes of one fabric, through memory. Thread-safe.
class LocalTransport : public ProcessFinder {
 public:
  virtual ~LocalTransport() = default;

  virtual std::unique_ptr<Link> make_link(SendContext& context) = 0;
  virtual std::unique_ptr<Inbox> make_inbox(std::uint32_t cq) = 0;
  // Lets peers use this process's memory file, and this process theirs. After that it must never be destroyed.
  virtual void share_memory_file() = 0;
  virtual void unshare_memory_file() = 0;  // For kUnshareMemoryFile.
  // Does what peers have asked for with kServeRelays.
  virtual void serve() = 0;
  // Called by polls while Tables::watches_relays is set. No lock is held. Returns whether it has taken any.
  virtual bool serve_offers() = 0;
  // Called after every inbox has forgotten the process.
  virtual void on_process_death(shm::ProcessId process) = 0;
};

// Carries messages as RoCEv2 packets. Only a networked fabric has one. Thread-safe.
class WireTransport {
 public:
  virtual ~WireTransport() = default;

  // Whether a connected QP with this route is to use this transport.
  virtual bool carries(const shm::Route& route) const = 0;
  // Allocates all that the link's requests will need. A UD QP also has a `local` link, for its own fabric.
  virtual std::unique_ptr<Link> make_link(SendContext& context, const shm::Route& route, std::uint32_t dest_qp,
                                          std::unique_ptr<Link> local) = 0;

  // Called by a poll that has found its CQ empty, while ProgressEngine::is_wire_busy(). No lock is held.
  virtual void poll() = 0;
  // The program has armed a CQ, so it may stop polling.
  virtual void expect_sleep() = 0;
  // Processes the packets that have arrived and sends those held back. No more are processed while the result is held.
  virtual RxLock flush() = 0;
  virtual Status attach_to_group(const IpAddress& gid, const SendContext& member) = 0;
  virtual void detach_from_group(const IpAddress& gid, std::uint32_t qp_number) = 0;
  virtual void before_exit() = 0;
  virtual shm::CounterValues counters() const = 0;
};

}  // namespace verbena::device
