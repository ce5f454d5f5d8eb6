// The requester of an RC or XRC QP: it segments requests into packets, follows the responses, and goes back to the
// first packet that was lost. It does no I/O and reads no clock.
#pragma once

#include <random>

#include "device/fault.hpp"
#include "roce/congestion_window.hpp"
#include "roce/protocol.hpp"
#include "roce/ring.hpp"
#include "shm/wire_counters.hpp"

namespace verbena::roce {

// requester.cpp has what is sent, and requester_responses.cpp the responses and time-outs.
class Requester final : CongestionWindow::Member {
 public:
  // The QP's attributes. They change only while nothing is outstanding, or in migrate().
  struct Attributes {
    wire::Service service = wire::Service::rc;
    ibv_mtu path_mtu = IBV_MTU_4096;
    std::uint8_t max_rd_atomic = 1;
    std::uint8_t timeout = 14;
    std::uint8_t retry_cnt = 7;
    std::uint8_t rnr_retry = 7;
    std::uint32_t dest_qp = 0;
  };

  // No call may re-enter the requester or its congestion window.
  class Host {
   public:
    // Sends a packet whose payload is that part of the request's memory, or sends nothing and returns the fault.
    virtual MaybeFault transmit(wire::Packet& packet, const SendRequest& request, Segment payload) = 0;
    // Puts what a response has brought into the request's memory.
    virtual MaybeFault scatter(const SendRequest& request, std::uint32_t offset, wire::Payload bytes) = 0;
    // Asks for a call of on_time() no later than `time`. Calls at other times do no harm.
    virtual void wake_at(os::Instant time) = 0;
    // finished() or failure() has changed.
    virtual void on_outcome() = 0;
    // The path has used up its retries. True if the QP has migrated to an alternate path.
    virtual bool migrate() = 0;

   protected:
    ~Host() = default;
  };

  // It will hold no more than `depth` requests, and allocates nothing later.
  Requester(Host& host, CongestionWindow& congestion, shm::Counters& counters, std::size_t depth);
  ~Requester() { cancel(); }
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;

  Attributes attributes;
  void start_at(std::uint32_t psn);  // Before the first request.

  // Takes a request, which must stay in place until it has an outcome. Nothing is sent before launch().
  void submit(const SendRequest& request);
  void launch(os::Instant now);
  // Whether submitted requests should wait to be batched, since a response that will launch them is on its way.
  bool should_gather() const;

  void on_response(const wire::Packet& packet, wire::Payload payload, os::Instant now);
  void on_time(os::Instant now);
  // Forgets all requests. Call CongestionWindow::serve afterwards, since others may be waiting for the room.
  void cancel();

  std::uint32_t finished() const { return finished_; }    // Counts the requests that have succeeded, in order.
  const MaybeFault& failure() const { return failure_; }  // Of the next one. The requester then stops.

  // What the oldest request is waiting for, if any is.
  struct Wait {
    const SendRequest* request;
    std::uint64_t packet;                   // Changes whenever there is progress.
    std::optional<std::uint8_t> rnr_timer;  // If the last answer was an RNR NAK.
  };
  std::optional<Wait> wait() const {
    if (unacknowledged_ == never_sent_) return std::nullopt;
    return Wait{wqes_.front().request, unacknowledged_, rnr_timer_};
  }

 private:
  static constexpr std::uint64_t kLongestWireRead = 512 << 10;

  // Packets are numbered like PSNs, but in 64 bits.
  struct Wqe {
    const SendRequest* request;
    std::uint64_t first;
    std::uint64_t end;
    std::uint64_t position;  // The bytes that all earlier requests count for in the window.
  };
  // One READ or atomic on the wire. A long READ is several, so that the window holds for its responses too.
  struct Awaited {
    std::uint64_t first;
    std::uint64_t end;
  };

  static bool has_response(const Wqe& wqe) {
    return wqe.request->operation->returns_data() || wqe.request->operation->kind == Operation::Kind::atomic_write;
  }
  // Whether it could be in flight together with an earlier READ or atomic.
  static bool overlaps(const Wqe& wqe) { return has_response(wqe) && (wqe.request->flags & IBV_SEND_FENCE) == 0; }
  std::uint32_t mtu() const { return 128U << attributes.path_mtu; }
  std::uint64_t position_of(std::size_t wqe, std::uint64_t number) const;
  void recharge();

  void take_turn(os::Instant now) override;
  void take_turn_to_probe(os::Instant now) override;
  void serve_at(os::Instant time) override { host_.wake_at(time); }
  bool is_within_burst() const;
  bool is_held_back() const;
  std::size_t read_depth() const;
  std::pair<wire::Packet, Segment> packet_for(const Wqe& wqe, std::uint64_t first, std::uint64_t end) const;
  bool send_next(os::Instant now);
  const Awaited* awaited_with(std::uint64_t number) const;  // The wire request with this packet; null if not yet sent.
  std::uint64_t end_of_awaited(const Wqe& wqe);
  bool wants_acknowledgement(const wire::Packet& packet, std::uint32_t size);
  void go_back();
  void probe(os::Instant now);
  void repeat_ends();
  void repeat(const Wqe& wqe, std::uint64_t first, std::uint64_t end);

  void on_data(const wire::Packet& packet, std::uint64_t number, wire::Payload payload, os::Instant now);
  void on_nak(std::uint8_t syndrome, os::Instant now);
  void on_receiver_not_ready(std::uint8_t timer, os::Instant now);
  void end_rnr_wait();
  void on_timeout(os::Instant now);
  bool acknowledge_before(std::uint64_t number, os::Instant now);
  void advance(std::uint64_t number, os::Instant now);
  void restart_timers(os::Instant now);
  void start_timers_at(os::Instant start);
  void allow_for_queue_at_peer();
  void set_probe_timer(os::Instant now);
  os::Instant next_timer() const { return rnr_wait_end_.value_or(std::min(probe_time_, timeout_time_)); }
  void ask_to_be_woken();
  void fail(const Fault& fault);

  Host& host_;
  CongestionWindow& congestion_;
  shm::Counters& counters_;

  Ring<Wqe> wqes_;
  Ring<Awaited> awaited_{shm::kMaxRdAtomic};
  std::uint64_t unacknowledged_ = 0;  // The oldest unacknowledged packet. It is in the first WQE.
  std::uint64_t next_ = 0;            // The next packet to send. It is in the WQE at `cursor_`.
  std::uint64_t never_sent_ = 0;
  std::size_t cursor_ = 0;
  std::size_t overlapping_wqes_ = 0;
  std::uint64_t end_position_ = 0;
  std::uint64_t charged_ = 0;
  std::uint64_t bytes_without_ack_req_ = 0;
  std::uint32_t finished_ = 0;
  MaybeFault failure_;

  // After long silence or an RNR NAK only the oldest packet is sent, outside the window, until there is progress.
  bool is_probing_ = false;
  bool has_probed_ = false;  // Since the last answer.
  bool has_gone_back_for_response_ = false;
  std::uint8_t probes_ = 0;
  std::uint8_t unanswered_probes_ = 0;
  std::uint8_t retries_ = 0;
  std::uint8_t rnr_retries_ = 0;
  std::optional<std::uint8_t> rnr_timer_;
  os::Instant not_ready_since_;
  std::optional<os::Instant> rnr_wait_end_;
  os::Instant waiting_since_;
  os::Instant timers_started_;
  os::Instant probe_time_;
  os::Instant timeout_time_;
  std::optional<std::pair<std::uint64_t, os::Instant>> timed_;  // A packet whose round trip is being measured.
  std::optional<std::uint32_t> stray_expectation_;              // The PSN of a sequence NAK for no packet of ours.
  std::minstd_rand jitter_;
};

}  // namespace verbena::roce
