#pragma once

#include "device/receive_queue.hpp"
#include "device/send_queue.hpp"
#include "device/shared_receive_queue.hpp"

namespace verbena::device {

// A QP of any type. Its state and attributes are in its record, where peers read them and may mark it failed; advance()
// then does whatever the state calls for. Thread-safe.
//
// queue_pair.cpp has its life and its receive side, queue_pair_state.cpp modify and query, and requester.cpp the rest.
class QueuePair final : public ibv_qp_ex, public Object {
 public:
  // State that the C boundary keeps with the QP.
  class Extension {
   public:
    virtual ~Extension() = default;
  };

  explicit QueuePair(Context& owner);
  Status open(ibv_qp_init_attr_ex& attr);
  Status open(const ibv_qp_open_attr& attr);  // Another handle of an XRC target.
  Status check_unused() const override;
  void withdraw() override;
  void wait_for_acknowledgements() override { events_.wait_until_settled(kind()); }

  static QueuePair* of(ibv_qp* qp) { return static_cast<QueuePair*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
  std::uint32_t number() const { return requester_.number; }
  ibv_qp_type type() const { return qp_base.qp_type; }
  ibv_qp_state state() const {
    return static_cast<ibv_qp_state>(record_->status.load(std::memory_order_acquire).state);
  }
  const shm::QpRecord& record() const { return *record_; }
  const Requester& requester() const { return requester_; }
  const WorkQueue& send_queue() const { return send_queue_; }
  CompletionQueue* recv_cq() const { return recv_cq_.get(); }
  SharedReceiveQueue* srq() const { return srq_.get(); }
  EventLedger& events() { return events_; }
  std::unique_ptr<Extension>& extension() { return extension_; }

  Status modify(const ibv_qp_attr& attr, std::uint32_t mask);
  void query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr);

  // Both leave `wr` at the request that they refuse. Those before it are posted, unless they are a batch.
  Status post_send(ibv_send_wr*& wr, Posting posting);
  Status post_receive(ibv_recv_wr*& wr);

  // With the receive CQ locked.
  ReceiveQueue& receive_queue() const { return *receive_queue_; }
  void return_receive_credit() { record_->receives_taken.fetch_sub(1); }
  void refuse_datagrams();
  bool has_refused_datagram() const { return has_refused_datagram_; }

  // With the registries locked.
  void attend();
  std::optional<Backlog::LongWait> retry(bool may_park);
  void on_cq_error(const CompletionQueue& cq);
  void on_addresses_changed();
  void on_outages(shm::Outages outages);

 private:
  // From this size a transfer is long enough for another thread to deregister its memory meanwhile and free it.
  static constexpr std::uint64_t kLongTransfer = 16384;

  // Why the oldest request has not completed, and since when.
  struct Wait {
    const Consequence* reason = nullptr;
    os::Instant since;
    os::Instant deadline = os::Instant::max();
    bool is_explained = false;
  };

  Status take_resources(const ibv_qp_init_attr_ex& attr);
  Status make_queues(ibv_qp_init_attr_ex& attr);
  void fill_record();
  std::uint32_t index() const { return shm::index_of_number(number()); }

  void raise(ibv_event_type event);
  void wait_for_peers();
  std::unique_lock<std::mutex> settle_wire();

  Status change(ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask);
  void warn_of_what_adapters_refuse(ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask) const;
  void reset(bool exists);
  ibv_mig_state migration_state();

  // With the send lock.
  bool try_at_once(const ibv_send_wr& wr);
  [[gnu::noinline]] Status enqueue(ibv_send_wr*& wr, Posting posting);
  [[gnu::noinline]] Status enqueue_watched(ibv_send_wr*& wr, Posting posting);
  Status append(ibv_send_wr*& wr, Posting posting);
  [[gnu::noinline]] void show_new_rkeys(const ibv_send_wr* first, const ibv_send_wr* end, Posting posting) const;
  void advance();
  void note_outcome(bool is_finished);

  bool run_send_queue();
  [[gnu::noinline]] void take_outcomes();
  bool must_finish_request(ibv_qp_state now) const;
  Verdict execute(SendRequest& request);
  Verdict transmit(const SendRequest& request, const Buffers& buffers);
  [[gnu::noinline]] Verdict execute_locally(const SendRequest& request);
  [[gnu::noinline]] bool may_wait(const Fault& fault);
  std::optional<os::Duration> patience_for(const Fault& fault) const;
  [[gnu::noinline]] void fail(const SendRequest& request, const Fault& fault);
  void complete(ibv_wc_status status);
  void count_success(std::uint64_t length) const;
  void push_completion(std::uint32_t mark, std::uint64_t id, const Operation& operation, std::uint32_t length,
                       ibv_wc_status status);
  [[gnu::noinline]] bool handle_halt();
  void stop_waiting();
  void announce_notices();
  bool flush_receives(std::uint32_t& flushed);
  void flush_unfinished_srq_request();

  os::BiasedLock send_lock_;
  shm::QpRecord* record_ = nullptr;
  std::unique_ptr<Link> link_;
  Requester requester_;
  Wait wait_;
  std::uint32_t in_flight_ = 0;  // The oldest requests, which the link has taken.
  std::uint32_t polls_at_last_read_ = 0;
  bool may_be_doomed_ = false;
  bool is_draining_ = false;
  bool is_in_backlog_ = false;
  bool has_flushed_srq_ = false;
  bool has_seen_first_packet_ = false;
  std::atomic<bool> flushes_are_news_{true};  // The program has neither asked for them nor been told.
  Use<CompletionQueue> send_cq_;
  Use<ProtectionDomain> pd_;
  SendQueue send_queue_;

  os::BiasedLock receive_lock_;
  std::unique_ptr<ReceiveQueue> receive_queue_;
  bool has_refused_datagram_ = false;
  Use<CompletionQueue> recv_cq_;
  Use<SharedReceiveQueue> srq_;
  Use<XrcDomain> xrc_domain_;

  std::shared_ptr<shm::ProcessView> home_;  // Another process's for an XRC target that was made there.
  std::mutex modify_mutex_;
  ibv_qp_cap cap_{};
  bool signals_all_ = false;
  EventLedger events_;
  std::unique_ptr<Extension> extension_;
};

}  // namespace verbena::device
