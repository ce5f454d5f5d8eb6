#include "device/send_engine.hpp"

#include "device/connection_rules.hpp"
#include "device/hazard_guard.hpp"
#include "device/memory_region.hpp"
#include "device/poll_pacing.hpp"
#include "device/watcher.hpp"
#include "report/names.hpp"
#include "report/report.hpp"

namespace verbena::device {
namespace {

constexpr auto kBriefWait = std::chrono::milliseconds{5};  // More than a step of the coarse clock.

// The local length and QP operation errors that are found before anything is sent.
inline MaybeFault check_form(const SendRequest& request, ibv_qp_type type, const SendEngine::Shared& shared) {
  const Operation::Kind kind = request.operation->kind;
  if ((request.flags & SendRequest::kForeignAddress) != 0) [[unlikely]]
    return Fault{faults::kLocalOperation, "its address handle belongs to another protection domain than the QP"};
  if (request.operation->returns_data() && request.is_inline()) [[unlikely]]
    return Fault{faults::kLocalOperation, "it has IBV_SEND_INLINE, which is only for SENDs and WRITEs"};
  if (kind == Operation::Kind::atomic || kind == Operation::Kind::atomic_write) [[unlikely]] {
    if (request.length != 8)
      return Fault{faults::kLocalLength, "its buffer has {} bytes, but an atomic needs exactly 8", request.length};
    if (std::ranges::any_of(request.gather_list(), [](const ibv_sge& sge) { return sge.length % 8 != 0; }))
      return Fault{faults::kLocalLength, "its buffer is in pieces, but an atomic needs one SGE of 8 bytes"};
  }
  const std::uint64_t limit = type == IBV_QPT_UD ? shared.port.mtu() : shared.limits.max_msg_sz;
  if (request.length > limit) [[unlikely]] {
    return Fault{faults::kLocalLength, "it has {} bytes, but a message on {} can have at most {}", request.length,
                 name_of(type), limit};
  }
  return std::nullopt;
}

// A header and a payload, as UCX sends them. Empty unless they are inline and fit.
constexpr std::size_t kMostGathered = 256;
inline std::span<const std::byte> gather_inline(const ibv_send_wr& wr, std::span<std::byte, kMostGathered> room) {
  if ((wr.send_flags & IBV_SEND_INLINE) == 0) return {};
  std::size_t size = 0;
  for (const ibv_sge& sge : std::span(wr.sg_list, wr.num_sge)) {
    if (sge.length > room.size() - size) return {};
    if (sge.length != 0) copy_bytes(&room[size], reinterpret_cast<const std::byte*>(sge.addr), sge.length);
    size += sge.length;
  }
  return room.first(size);
}

}  // namespace

Status SendEngine::open(ProtectionDomain& pd, CompletionQueue& cq, ibv_qp_type type, const ibv_qp_cap& cap,
                        bool signals_all) {
  send_cq_ = &cq;
  context_.signals_all = signals_all;
  VERBENA_TRY(send_queue_.open(pd, type, cap, signals_all));
  if (const auto& failure = shared_.process.settings().failed_request) injected_failure_ = &*failure;
  if (injected_failure_ != nullptr || watcher() != nullptr || shared_.limits.max_msg_sz < kLongTransfer)
    send_queue_.forbid_fast_path();
  return {};
}

[[gnu::flatten]] Status SendEngine::post(ibv_send_wr*& wr, Posting posting) {
  PollPacing::of_this_thread().on_send();
  const std::scoped_lock sending{lock_};
  // A batch is posted whole or not at all, so it takes the fast path only if it is one request.
  const bool may_run_at_once = posting == Posting::chain || wr == nullptr || wr->next == nullptr;
  while (may_run_at_once && wr != nullptr && try_fast_path(*wr)) wr = wr->next;
  if (wr == nullptr) [[likely]]
    return {};
  return watcher() == nullptr ? enqueue(wr, posting) : enqueue_watched(wr, posting);
}

// Most requests are small, have one buffer or are inline, and find nothing in their way. Going through a slot would
// double their cost.
inline bool SendEngine::try_fast_path(const ibv_send_wr& wr) {
  const std::uint32_t opcode = number_in(wr.opcode);
  const bool is_send_or_write = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
                                opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (!is_send_or_write || wr.sg_list == nullptr ||
      (wr.send_flags & ~unsigned{IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE}) != 0 ||
      state() != IBV_QPS_RTS || !send_queue_.can_take_fast_path(wr)) {
    return false;
  }
  std::array<std::byte, kMostGathered> gathered;
  const std::span bytes = wr.num_sge == 1 ? only_buffer_of(wr) : gather_inline(wr, gathered);
  const auto length = static_cast<std::uint32_t>(bytes.size());
  if (length == 0 || length >= kLongTransfer || !send_queue_.allows_length(wr, length)) return false;
  if (!link_->try_fast_path(wr, bytes.data(), length)) return false;
  count_success(length);
  const std::uint32_t mark = send_queue_.count_fast_path();
  if (send_queue_.is_signalled(wr.send_flags))
    push_completion(mark, wr.wr_id, kOperations[opcode], length, IBV_WC_SUCCESS);
  return true;
}

// Empty unless it can be used at once.
inline std::span<const std::byte> SendEngine::only_buffer_of(const ibv_send_wr& wr) const {
  const ibv_sge& sge = *wr.sg_list;
  std::uint64_t address = sge.addr;
  if ((wr.send_flags & IBV_SEND_INLINE) == 0) {
    const shm::KeyRecord* record = find_lkey(context_.scope, sge, 0);
    if (record == nullptr || !record->needs_no_page_check()) return {};
    address = record->address_of(address);
  }
  return {reinterpret_cast<const std::byte*>(address), sge.length};
}

[[gnu::flatten]] Status SendEngine::enqueue(ibv_send_wr*& wr, Posting posting) {
  const Status appended = append(wr, posting);
  context_.is_posting = true;
  advance();
  context_.is_posting = false;
  return appended;
}

Status SendEngine::enqueue_watched(ibv_send_wr*& wr, Posting posting) {
  for (const ibv_send_wr* next = wr; next != nullptr; next = next->next) {
    if ((next->send_flags & IBV_SEND_INLINE) == 0 || next->sg_list == nullptr || next->num_sge > int{kMaxSge}) continue;
    for (const ibv_sge& sge : std::span(next->sg_list, std::max(next->num_sge, 0)))
      watcher()->before_inlining({sge.addr, sge.addr + sge.length});
  }
  std::uint32_t known = send_queue_.size();
  const Status appended = append(wr, posting);
  while (known < send_queue_.size()) watcher()->on_send_posted(send_queue_, send_queue_.queued(known++));
  shared_.backlog.add(index(), !std::exchange(is_in_backlog_, true));  // Under --check no post runs a request itself.
  return appended;
}

inline Status SendEngine::append(ibv_send_wr*& wr, Posting posting) {
  if (state() < IBV_QPS_RTS || send_cq_ == nullptr) [[unlikely]] {
    if (send_cq_ == nullptr) return Error{EINVAL, "an XRC_RECV QP has no send queue"};
    return Error{EINVAL, "QP {x} is in {}; move it to RTS first", number(), name_of(state())};
  }
  const std::uint32_t polls = send_cq_->polls();
  const ibv_send_wr* const first = wr;
  bool has_bind = false;
  for (std::uint32_t appended = 0; wr != nullptr; wr = wr->next, ++appended) {
    const Status status = send_queue_.append(*wr, posting);
    if (!status) [[unlikely]] {
      posting == Posting::batch ? send_queue_.remove_last(appended) : show_new_rkeys(first, wr, posting);
      return status;
    }
    has_bind |= wr->opcode == IBV_WR_BIND_MW;
    send_queue_.back().polls_before = polls;
    if (injected_failure_ != nullptr && ++shared_.requests_posted == injected_failure_->number) [[unlikely]]
      send_queue_.back().flags |= SendRequest::kInjectsFailure;
  }
  if (has_bind) [[unlikely]]
    show_new_rkeys(first, nullptr, posting);
  return {};
}

// Updates `rkey` in each bound ibv_mw. Only some adapters do that for type 2 windows, so --check does not.
void SendEngine::show_new_rkeys(const ibv_send_wr* first, const ibv_send_wr* end, Posting posting) const {
  if (watcher() != nullptr && posting != Posting::type_1_bind) return;
  for (const ibv_send_wr* wr = first; wr != end; wr = wr->next) {
    if (wr->opcode != IBV_WR_BIND_MW) continue;
    auto& window = static_cast<MemoryWindow&>(*wr->bind_mw.mw);
    window.rkey = shm::with_low_byte(window.first_key(), wr->bind_mw.rkey);
  }
}

[[gnu::flatten]] void SendEngine::advance() { note_outcome(run_send_queue()); }

std::optional<Backlog::LongWait> SendEngine::retry(bool may_park) {
  const Wait before = wait_;
  // The peer is asked first, so that it cannot end the wait unseen between the retry and the asking.
  if (!may_park || !is_waiting() || os::coarse_now() - before.since < kBriefWait ||
      send_queue_.front().operation->is_local() || !link_->ask_to_be_woken()) {
    advance();
    return std::nullopt;
  }
  const std::uint32_t queued = send_queue_.size();
  const bool is_finished = run_send_queue();
  if (!is_finished && send_queue_.size() == queued && wait_.reason == before.reason && link_->ask_to_be_woken()) {
    is_in_backlog_ = false;  // If it is woken and has to wait again, the timer must hear of it.
    return Backlog::LongWait{wait_.since, wait_.deadline};
  }
  note_outcome(is_finished);
  return std::nullopt;
}

inline void SendEngine::note_outcome(bool is_finished) {
  // Only a retry takes the QP out of the backlog, so a post need not add it again.
  if (!is_finished && !(is_in_backlog_ && context_.is_posting)) [[unlikely]]
    shared_.backlog.add(index(), !is_in_backlog_);
  is_in_backlog_ = !is_finished;
  record_->sends_outstanding.store(send_queue_.size(), std::memory_order_relaxed);
}

// A request that has begun is drained in SQD. A bind or invalidation that has begun has already revoked the old key,
// which may be just what has failed the QP, so it is not flushed either.
bool SendEngine::must_finish_request(ibv_qp_state now) const {
  if (!is_waiting()) return false;
  return now == IBV_QPS_SQD || (now == IBV_QPS_ERR && send_queue_.front().operation->is_local());
}

// A local operation, like a failure, waits for the requests in flight: completions keep their order. So does a READ or
// atomic behind offers, since an attempt that had to wait would count twice against max_dest_rd_atomic.
inline bool SendEngine::follows_flight(const Operation& operation) const {
  return operation.is_local() || (operation.returns_data() && link_->outcomes() != Link::Outcomes::announced);
}

// False if work is left that has to be retried later.
inline bool SendEngine::run_send_queue() {
  if (in_flight_ != 0) take_outcomes();
  bool is_held = false, has_new_flight = false;
  for (;;) {
    if (const ibv_qp_state now = state(); now != IBV_QPS_RTS && !must_finish_request(now)) [[unlikely]] {
      if (in_flight_ == 0 || now == IBV_QPS_ERR) return owner_.on_halt();
      break;
    }
    if (send_queue_.size() == in_flight_) break;
    SendRequest& request = send_queue_.queued(in_flight_);
    if (in_flight_ != 0 && follows_flight(*request.operation)) [[unlikely]] {
      if (await_outcomes()) continue;
      break;
    }
    const Verdict verdict = execute(request, is_held);
    if (verdict.is_done()) [[likely]] {
      wait_.reason = Wait::Reason::none;
      complete(IBV_WC_SUCCESS);
    } else if (verdict.kind() == Verdict::Kind::in_flight) {
      wait_.reason = Wait::Reason::none;
      ++in_flight_;
      has_new_flight = true;
    } else if (is_held || in_flight_ != 0) {
      if (is_held || !await_outcomes()) break;
    } else if (may_wait(verdict)) {
      return false;
    } else {
      fail(request, verdict.fault());
    }
  }
  if (has_new_flight) link_->launch();
  return !is_held && (in_flight_ == 0 || !needs_retry_for_outcomes());
}

inline bool SendEngine::needs_retry_for_outcomes() {
  const Link::Outcomes outcomes = link_->outcomes();
  if (outcomes != Link::Outcomes::unawaited) return outcomes == Link::Outcomes::polled;
  if (send_queue_.size() != in_flight_ || state() != IBV_QPS_RTS) return true;
  shared_.quiet_senders.note_post(index());
  return false;
}

// Whether nothing is in flight any more.
bool SendEngine::await_outcomes() {
  if (link_->outcomes() == Link::Outcomes::announced) return false;
  link_->await_outcomes();
  take_outcomes();
  return in_flight_ == 0;
}

void SendEngine::take_outcomes() {
  while (in_flight_ != 0) {
    const Verdict outcome = link_->take_outcome();
    if (outcome.kind() == Verdict::Kind::in_flight) return;
    if (outcome.is_waiting()) {
      in_flight_ = 0;
      return;
    }
    --in_flight_;
    outcome.has_failed() ? fail(send_queue_.front(), outcome.fault()) : complete(IBV_WC_SUCCESS);
  }
}

// Sets `is_held` if it is the watcher that delays the request.
inline Verdict SendEngine::execute(SendRequest& request, bool& is_held) {
  if (watcher() != nullptr) [[unlikely]] {
    const Verdict verdict = watcher()->before_attempt(send_queue_, in_flight_);
    is_held = verdict.is_waiting();
    if (!verdict.is_done()) return verdict;
  }
  const Operation& operation = *request.operation;
  if ((request.flags & SendRequest::kInjectsFailure) != 0) [[unlikely]] {
    return Fault{{static_cast<ibv_wc_status>(injected_failure_->status)},
                 "--fault asked for this, as it is request {} of the process",
                 injected_failure_->number};
  }
  if (operation.is_local()) [[unlikely]]
    return execute_locally(request);
  if (MaybeFault fault = check_form(request, send_queue_.type(), shared_)) return *fault;
  const bool is_resumed = is_waiting();
  if ((request.flags & IBV_SEND_FENCE) != 0 && !is_resumed) context_.reads_in_flight = 0;
  if (operation.returns_data() && !is_resumed) {
    const std::uint32_t depth = record_->attr.max_rd_atomic;
    if (depth == 0) return Fault{faults::kLocalOperation, "the QP's max_rd_atomic is 0"};
    // The local transport has nothing in flight. On an adapter, all that is posted between two polls could be.
    const bool has_polled = std::exchange(polls_at_last_read_, request.polls_before) != request.polls_before;
    context_.reads_in_flight = has_polled ? 1 : std::min(context_.reads_in_flight + 1, depth);
  }

  Buffers buffers;
  std::optional<HazardGuard> own_memory;
  if (!request.is_inline() && (is_resumed || request.length >= kLongTransfer))
    own_memory.emplace(shared_.process.requester_accessor(), shm::QueueId::none(), kAnyLkey);
  // An adapter checks the buffers of a READ or atomic only when the response comes, so the responder acts on it first.
  const auto fail_in_turn = [&](const Fault& own) -> Verdict {
    if (operation.returns_data()) VERBENA_UNLESS_DONE(transmit(request, Buffers{}));
    return own;
  };
  if (MaybeFault fault = check_gather_list(context_.scope, request, buffers)) return fail_in_turn(*fault);
  if (MaybeFault fault = shared_.memory.prepare_access(faults::kLocalProtection, buffers, operation.returns_data()))
    return fail_in_turn(*fault);
  return transmit(request, buffers);
}

inline Verdict SendEngine::transmit(const SendRequest& request, const Buffers& buffers) {
  try {
    return link_->execute(request, buffers);
  } catch (const std::bad_alloc&) {  // The request has its slot, so the post can no longer refuse it.
    return Fault{faults::kOutOfResources, "the process is out of memory"};
  }
}

Verdict SendEngine::execute_locally(const SendRequest& request) {
  KeyTable& keys = shared_.keys;
  return request.operation->kind == Operation::Kind::bind
             ? keys.bind(context_.scope, request.bind)
             : keys.invalidate(context_.scope, request.immediate, is_waiting());
}

// How long an adapter would go on retrying. Empty if there is no limit.
std::optional<os::Duration> SendEngine::retry_time(Wait::Reason reason, const Verdict& verdict) const {
  const ibv_qp_attr& attr = record_->attr;
  const std::uint8_t timeout = record_->path().timeout;
  if (reason == Wait::Reason::no_answer && timeout != 0) return (attr.retry_cnt + 1) * ack_timeout(timeout);
  if (reason == Wait::Reason::no_receive && attr.rnr_retry != kRetryForEver)
    return attr.rnr_retry * rnr_delay(verdict.fault().rnr_timer);
  return std::nullopt;
}

// Takes a verdict of "waiting" or "failed". False if the request has to fail now.
bool SendEngine::may_wait(const Verdict& verdict) {
  using enum Wait::Reason;
  Wait::Reason reason = peer;
  if (verdict.has_failed()) {
    const ErrorClass::Retry retry = verdict.fault().error_class.retry;
    if (retry == ErrorClass::Retry::never) return false;
    reason = retry == ErrorClass::Retry::rnr ? no_receive : no_answer;
  }
  const std::optional<os::Duration> limit = retry_time(reason, verdict);
  const auto now = limit ? os::Clock::now() : os::coarse_now();
  if (wait_.reason != reason) {
    wait_ = {reason, now};
    if (reason == no_receive) record_->counters.rnr_waits.add();
    if (reason == no_answer) record_->counters.unanswered_waits.add();
  }
  wait_.deadline = limit ? wait_.since + *limit : os::Instant::max();
  if (now < wait_.deadline) {
    if (now - wait_.since >= kLongWait && !std::exchange(wait_.is_explained, true))
      report_long_wait(send_queue_.front(), number(), verdict.why());
    if (watcher() != nullptr && reason == no_receive) {
      warn_of_rnr_timer(send_queue_.front(), number(), verdict.fault().rnr_timer);
      watcher()->on_not_ready(send_queue_, verdict.fault().rnr_timer);
    }
    return true;
  }
  if (reason != no_answer || migration_state() != IBV_MIG_ARMED) return false;
  shared_.process.view().migrate_qp(index(), record_->migrations.load());
  wait_.since = now;
  wait_.deadline = now + *limit;
  return true;
}

void SendEngine::fail(const SendRequest& request, const Fault& fault) {
  const ibv_wc_status status = fault.error_class.requester;
  report(MessageName{"request-failed"}.with(short_name_of(status)),
         Error{0, "{} (wr_id {}, QP {x}) failed with {}", request.operation->name, request.wr_id, number(),
               name_of(status)},
         fault.why);
  stop_waiting();
  const bool is_unreliable = send_queue_.type() == IBV_QPT_UC || send_queue_.type() == IBV_QPT_UD;
  update_status(record_->status, [&](shm::StateWord& current) {
    if (current.receives()) current.state = is_unreliable ? IBV_QPS_SQE : IBV_QPS_ERR;
  });
  complete(status);
}

inline void SendEngine::count_success(std::uint64_t length) const {
  record_->counters.requests.add();
  record_->counters.request_bytes.add(length);
}

inline void SendEngine::complete(ibv_wc_status status) {
  const SendRequest& request = send_queue_.front();
  if (status == IBV_WC_SUCCESS) count_success(request.length);
  const std::uint32_t mark = send_queue_.pop_front();
  if (watcher() != nullptr) [[unlikely]]
    watcher()->on_send_finished(send_queue_, status == IBV_WC_SUCCESS);
  if (send_queue_.is_signalled(request.flags) || status != IBV_WC_SUCCESS) {
    push_completion(mark, request.wr_id, *request.operation, static_cast<std::uint32_t>(request.length), status);
  }
}

inline void SendEngine::push_completion(std::uint32_t mark, std::uint64_t id, const Operation& operation,
                                        std::uint32_t length, ibv_wc_status status) {
  const std::scoped_lock completing{send_cq_->lock()};
  send_cq_->push(send_queue_, mark, status != IBV_WC_SUCCESS).wc = {
      .wr_id = id,
      .status = status,
      .opcode = operation.completion,
      .byte_len = length,
      .qp_num = number(),
      .wc_flags = operation.receive_flags & IBV_WC_WITH_IMM};
}

void SendEngine::stop_waiting() {
  wait_.reason = Wait::Reason::none;
  in_flight_ = 0;
  if (link_) link_->cancel();
}

std::uint32_t SendEngine::flush() {
  stop_waiting();
  const std::uint32_t count = send_queue_.size();
  while (!send_queue_.is_empty()) complete(IBV_WC_WR_FLUSH_ERR);
  return count;
}

void SendEngine::clear() {
  send_queue_.clear();
  context_.next_psn = context_.reads_in_flight = 0;
}

ibv_mig_state SendEngine::migration_state() {
  if (!record_->has_alternate_path.load()) return IBV_MIG_MIGRATED;
  const bool is_armed = record_->peer_has_alternate_path.load() || (link_ && link_->peer_can_migrate());
  return is_armed ? IBV_MIG_ARMED : IBV_MIG_REARM;
}

}  // namespace verbena::device
