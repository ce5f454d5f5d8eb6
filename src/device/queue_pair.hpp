// A QP of any type. Thread-safe. Its state and attributes are in its record, where peers read them and may fail it.
#pragma once

#include "base/lock_rank.hpp"
#include "device/atomic_write.hpp"
#include "device/receive_queue.hpp"
#include "device/send_engine.hpp"
#include "device/shared_receive_queue.hpp"

namespace verbena::device {

class QueuePair final : public ExtendedQp, public Object, SendEngine::Owner {
 public:
  // State that the C boundary keeps with the QP.
  class Extension {
   public:
    virtual ~Extension() = default;
  };

  explicit QueuePair(Context& owner);
  Status open(ibv_qp_init_attr_ex& attr);
  Status open(const ibv_qp_open_attr& attr);  // ibv_open_qp: another handle of an XRC target.
  Status check_unused() const override;
  void shut_down() override;
  void wait_for_acknowledgements() override { events_.wait_until_acknowledged(kind()); }

  static QueuePair* of(ibv_qp* qp) { return static_cast<QueuePair*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
  std::uint32_t number() const { return sender_.context().number; }
  ibv_qp_type type() const { return qp_base.qp_type; }
  ibv_qp_state state() const { return record_->state(); }
  const shm::QpRecord& record() const { return *record_; }
  const SendContext& send_context() const { return sender_.context(); }
  const WorkQueue& send_queue() const { return sender_.queue(); }
  CompletionQueue* recv_cq() const { return recv_cq_.get(); }
  SharedReceiveQueue* srq() const { return srq_.get(); }
  EventCounter& events() { return events_; }
  std::unique_ptr<Extension>& extension() { return extension_; }

  Status modify(const ibv_qp_attr& attr, std::uint32_t mask);
  void query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr);

  // Both leave `wr` at the request that they refuse. Those before it are posted, unless they are a batch.
  Status post_send(ibv_send_wr*& wr, Posting posting) { return sender_.post(wr, posting); }
  Status post_receive(ibv_recv_wr*& wr);

  // The next four need the receive CQ's lock.
  ReceiveQueue& receive_queue() const { return *receive_queue_; }
  void return_receive_credit() { record_->receives_taken.fetch_sub(1); }
  void refuse_datagrams();
  bool has_refused_datagram() const { return has_refused_datagram_; }

  // The rest needs the QueueRegistry's lock.
  void serve_requests();
  std::optional<Backlog::LongWait> retry(bool may_park);
  void on_cq_error(const CompletionQueue& cq);
  void on_addresses_changed();
  void on_outages(shm::Outages outages);

 private:
  Status take_resources(const ibv_qp_init_attr_ex& attr);
  Status make_queues(ibv_qp_init_attr_ex& attr);
  void fill_record();
  std::uint32_t index() const { return shm::index_of_number(number()); }

  void raise(ibv_event_type event);
  void wait_for_peers();
  RxLock flush_wire();

  Status change(ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask);
  void warn_of_what_adapters_refuse(ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask) const;
  void choose_transport(const shm::Route& route, std::uint32_t dest_qp);
  void reset(bool exists);

  // The next four need the send lock.
  bool on_halt() override;
  void announce_notices();
  bool is_used_by_peer() const;
  bool flush_receives(std::uint32_t& flushed);
  void flush_unfinished_srq_request();

  Use<CompletionQueue> send_cq_{*this};
  Use<ProtectionDomain> pd_{*this};  // Declared before `sender_`, whose memory may come from its allocator.
  SendEngine sender_;
  bool is_draining_ = false;  // These three need the send lock.
  bool has_flushed_srq_ = false;
  bool has_seen_first_packet_ = false;
  std::atomic<bool> reports_flushes_{true};  // The program has neither asked for flushes nor been told of them.

  shm::QpRecord* record_ = nullptr;

  Mutex<LockRank::receive_queue, os::BiasedLock> receive_lock_;
  std::unique_ptr<ReceiveQueue> receive_queue_;
  bool has_refused_datagram_ = false;
  Use<CompletionQueue> recv_cq_{*this};
  Use<SharedReceiveQueue> srq_{*this};
  Use<XrcDomain> xrc_domain_{*this};

  std::shared_ptr<shm::ProcessView> home_;  // The process with the record: another for an XRC target made there.
  Mutex<LockRank::qp_modify> modify_mutex_;
  ibv_qp_cap cap_{};
  bool signals_all_ = false;
  EventCounter events_;
  std::unique_ptr<Extension> extension_;
};

}  // namespace verbena::device
