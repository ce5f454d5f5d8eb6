// The sending side of a QP, and the one path of a send request: into a slot, through the checks and the link, to its
// completion.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "base/lock_rank.hpp"
#include "device/backlog.hpp"
#include "device/completion_queue.hpp"
#include "device/key_table.hpp"
#include "device/own_process.hpp"
#include "device/port.hpp"
#include "device/quiet_senders.hpp"
#include "device/send_queue.hpp"

namespace verbena::device {

class SendEngine {
 public:
  // What the engines of a process have in common.
  struct Shared {
    const OwnProcess& process;
    const Port& port;
    const config::Limits& limits;
    const AddressSpace& memory;
    KeyTable& keys;
    Backlog& backlog;
    QuietSenders& quiet_senders;
    std::atomic<std::uint64_t> requests_posted{0};  // Counted only for --fault.
  };

  class Owner {
   public:
    // Called with the lock while the QP's state lets nothing be sent. False if it has to be called again later.
    virtual bool on_halt() = 0;

   protected:
    ~Owner() = default;
  };

  SendEngine(Shared& shared, Owner& owner, Watcher* watcher)
      : context_{.watcher = watcher, .quiet_senders = &shared.quiet_senders}, shared_(shared), owner_(owner) {}
  // Not called for an XRC target, which has no send queue.
  Status open(ProtectionDomain& pd, CompletionQueue& cq, ibv_qp_type type, const ibv_qp_cap& cap, bool signals_all);
  void set_record(shm::QpRecord& record) { context_.record = record_ = &record; }

  SendContext& context() { return context_; }
  const SendContext& context() const { return context_; }
  const SendQueue& queue() const { return send_queue_; }

  // Leaves `wr` at the request that it refuses. Those before it are posted, unless they are a batch.
  Status post(ibv_send_wr*& wr, Posting posting);

  // The rest needs this lock.
  Mutex<LockRank::send_queue, os::BiasedLock>& lock() { return lock_; }
  Link* link() const { return link_.get(); }  // Null before RTR.
  void set_link(std::unique_ptr<Link> link) { link_ = std::move(link); }
  // Does whatever the QP's state and its queue call for.
  void advance();
  // Like advance, for the backlog.
  std::optional<Backlog::LongWait> retry(bool may_park);
  // Gives up the requests that are waiting or in flight.
  void stop_waiting();
  // Completes all requests with IBV_WC_WR_FLUSH_ERR, and returns their number.
  std::uint32_t flush();
  // Only when none of the queue's completions is left.
  void clear();
  ibv_mig_state migration_state();

 private:
  // From this size a transfer is long enough for another thread to deregister its memory meanwhile and free it.
  static constexpr std::uint64_t kLongTransfer = 16384;

  // Why the oldest request has not completed, and since when.
  struct Wait {
    enum class Reason : std::uint8_t { none, peer, no_answer, no_receive };

    Reason reason = Reason::none;
    os::Instant since;
    os::Instant deadline = os::Instant::max();
    bool is_explained = false;
  };

  Watcher* watcher() const { return context_.watcher; }  // Null unless the program runs under --check.
  std::uint32_t number() const { return context_.number; }
  std::uint32_t index() const { return shm::index_of_number(number()); }
  ibv_qp_state state() const { return record_->state(); }
  bool is_waiting() const { return wait_.reason != Wait::Reason::none; }

  bool try_fast_path(const ibv_send_wr& wr);
  std::span<const std::byte> only_buffer_of(const ibv_send_wr& wr) const;
  [[gnu::noinline]] Status enqueue(ibv_send_wr*& wr, Posting posting);
  [[gnu::noinline]] Status enqueue_watched(ibv_send_wr*& wr, Posting posting);
  Status append(ibv_send_wr*& wr, Posting posting);
  [[gnu::noinline]] void show_new_rkeys(const ibv_send_wr* first, const ibv_send_wr* end, Posting posting) const;
  void note_outcome(bool is_finished);
  bool run_send_queue();
  [[gnu::noinline]] void take_outcomes();
  [[gnu::noinline]] bool await_outcomes();
  bool follows_flight(const Operation& operation) const;
  bool needs_retry_for_outcomes();
  bool must_finish_request(ibv_qp_state now) const;
  Verdict execute(SendRequest& request, bool& is_held);
  Verdict transmit(const SendRequest& request, const Buffers& buffers);
  [[gnu::noinline]] Verdict execute_locally(const SendRequest& request);
  [[gnu::noinline]] bool may_wait(const Verdict& verdict);
  std::optional<os::Duration> retry_time(Wait::Reason reason, const Verdict& verdict) const;
  [[gnu::noinline]] void fail(const SendRequest& request, const Fault& fault);
  void complete(ibv_wc_status status);
  void count_success(std::uint64_t length) const;
  void push_completion(std::uint32_t mark, std::uint64_t id, const Operation& operation, std::uint32_t length,
                       ibv_wc_status status);

  Mutex<LockRank::send_queue, os::BiasedLock> lock_;
  shm::QpRecord* record_ = nullptr;
  std::unique_ptr<Link> link_;
  SendContext context_;
  Wait wait_;
  std::uint32_t in_flight_ = 0;  // How many of the oldest requests the link has taken.
  std::uint32_t polls_at_last_read_ = 0;
  bool is_in_backlog_ = false;
  const config::FailedRequest* injected_failure_ = nullptr;  // Set by --fault.
  CompletionQueue* send_cq_ = nullptr;
  SendQueue send_queue_;
  Shared& shared_;
  Owner& owner_;
};

}  // namespace verbena::device
