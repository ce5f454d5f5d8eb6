// Completion queues and channels.
#include "device/completion_queue.hpp"
#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

using device::CompletionChannel;
using device::CompletionQueue;

CompletionQueue& queue_of(ibv_cq_ex* cq) { return *CompletionQueue::of(ibv_cq_ex_to_cq(cq)); }

// A count, or a negative errno value.
int poll(CompletionQueue& cq, int most, ibv_wc* completions, std::uint64_t* timestamps) {
  int taken = 0;
  const int failure = posted_or_errno("ibv_poll_cq", cq, [&] {
    taken = cq.poll(most, completions, timestamps);
    if (taken > 0) tsan_acquire();
    return Status{};
  });
  return failure != 0 ? -failure : taken;
}

[[gnu::flatten]] int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) {
  return poll(*CompletionQueue::of(cq), most, completions, nullptr);
}

int req_notify_cq(ibv_cq* handle, int solicited_only) {
  CompletionQueue& cq = *CompletionQueue::of(handle);
  return posted_or_errno("ibv_req_notify_cq", cq, [&] {
    cq.arm(solicited_only != 0);
    return Status{};
  });
}

int take_next(ibv_cq_ex* handle) {
  CompletionQueue::Batch& batch = queue_of(handle).batch();
  const int taken = poll(queue_of(handle), 1, &batch.wc, &batch.timestamp);
  if (taken <= 0) return taken == 0 ? ENOENT : -taken;
  handle->status = batch.wc.status;
  handle->wr_id = batch.wc.wr_id;
  return 0;
}

bool check_started(const char* call, ibv_cq_ex* handle) {
  if (queue_of(handle).batch().lock.is_held()) [[likely]]
    return true;
  report_crash(call, Error{0, "it must follow an ibv_start_poll that returned 0"});
  return false;
}

int next_poll(ibv_cq_ex* handle) { return check_started("ibv_next_poll", handle) ? take_next(handle) : EINVAL; }

void end_poll(ibv_cq_ex* handle) {
  if (check_started("ibv_end_poll", handle)) queue_of(handle).batch().lock.unlock();
}

int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attr) {
  if (attr == nullptr) [[unlikely]] {
    report_crash("ibv_start_poll", Error{0, "attr is null"});
  } else if (attr->comp_mask != 0) [[unlikely]] {
    report_refusal("ibv_start_poll", Error{EINVAL, "comp_mask is {x}, but must be 0", attr->comp_mask});
    return EINVAL;
  }
  queue_of(handle).batch().lock.lock();
  const int failure = take_next(handle);
  if (failure != 0) queue_of(handle).batch().lock.unlock();
  return failure;
}

// An adapter has no function to read a field that the CQ's wc_flags did not ask for.
const CompletionQueue::Batch& batch_with(ibv_cq_ex* handle, std::uint64_t flag, const char* field) {
  const CompletionQueue::Batch& batch = queue_of(handle).batch();
  if ((batch.fields & flag) == 0) [[unlikely]]
    report_crash("ibv_wc_read", Error{0, "the CQ's wc_flags lack IBV_WC_EX_WITH_{}", field});
  return batch;
}

void install_readers(ibv_cq_ex& cq) {
#define VERBENA_BATCH_WITH(field) batch_with(handle, IBV_WC_EX_WITH_##field, #field)
  using u32 = std::uint32_t;
  cq.read_opcode = [](ibv_cq_ex* handle) { return queue_of(handle).batch().wc.opcode; };
  cq.read_vendor_err = [](ibv_cq_ex* handle) { return queue_of(handle).batch().wc.vendor_err; };
  cq.read_wc_flags = [](ibv_cq_ex* handle) { return queue_of(handle).batch().wc.wc_flags; };
  cq.read_byte_len = [](ibv_cq_ex* handle) { return VERBENA_BATCH_WITH(BYTE_LEN).wc.byte_len; };
  cq.read_imm_data = [](ibv_cq_ex* handle) { return VERBENA_BATCH_WITH(IMM).wc.imm_data; };
  cq.read_qp_num = [](ibv_cq_ex* handle) { return VERBENA_BATCH_WITH(QP_NUM).wc.qp_num; };
  cq.read_src_qp = [](ibv_cq_ex* handle) { return VERBENA_BATCH_WITH(SRC_QP).wc.src_qp; };
  cq.read_slid = [](ibv_cq_ex* handle) -> u32 { return VERBENA_BATCH_WITH(SLID).wc.slid; };
  cq.read_sl = [](ibv_cq_ex* handle) { return VERBENA_BATCH_WITH(SL).wc.sl; };
  cq.read_dlid_path_bits = [](ibv_cq_ex* handle) { return VERBENA_BATCH_WITH(DLID_PATH_BITS).wc.dlid_path_bits; };
  cq.read_completion_ts = [](ibv_cq_ex* handle) { return VERBENA_BATCH_WITH(COMPLETION_TIMESTAMP).timestamp; };
  cq.read_completion_wallclock_ns = [](ibv_cq_ex* handle) -> std::uint64_t {
    const std::uint64_t now = std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
    return now - (device::timestamp_now() - VERBENA_BATCH_WITH(COMPLETION_TIMESTAMP_WALLCLOCK).timestamp);
  };
  // No CQ can have asked for the remaining fields.
  cq.read_cvlan = [](ibv_cq_ex* handle) -> std::uint16_t { return VERBENA_BATCH_WITH(CVLAN), 0; };
  cq.read_flow_tag = [](ibv_cq_ex* handle) -> u32 { return VERBENA_BATCH_WITH(FLOW_TAG), 0; };
  cq.read_tm_info = [](ibv_cq_ex* handle, ibv_wc_tm_info* info) {
    *info = (VERBENA_BATCH_WITH(TM_INFO), ibv_wc_tm_info{});
  };
#undef VERBENA_BATCH_WITH
}

Result<CompletionQueue*> make_cq(ibv_context* handle, const ibv_cq_init_attr_ex* attr) {
  VERBENA_TRY_LET(context, usable_context(handle));
  VERBENA_TRY(check_given(attr, "cq_attr"));
  return context->make<CompletionQueue>(*attr);
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  CompletionQueue* made = pointer_or_null("ibv_create_cq_ex", [&] { return make_cq(context, attr); });
  if (made == nullptr) return nullptr;
  ibv_cq_ex& cq = made->extended;
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = end_poll;
  install_readers(cq);
  return &cq;
}

}  // namespace

void install_cq_operations(verbs_context& operations) {
  operations.create_cq_ex = create_cq_ex;
  operations.context.ops.poll_cq = poll_cq;
  operations.context.ops.req_notify_cq = req_notify_cq;
}

VERBENA_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                                     int vector) {
  const ibv_cq_init_attr_ex attr{static_cast<std::uint32_t>(entries), cq_context, channel,
                                 static_cast<std::uint32_t>(vector)};
  CompletionQueue* made = pointer_or_null("ibv_create_cq", [&] { return make_cq(context, &attr); });
  return made != nullptr ? &made->plain : nullptr;
}

VERBENA_EXPORT int ibv_resize_cq(ibv_cq* handle, int entries) {
  return zero_or_errno("ibv_resize_cq", [&]() -> Status {
    VERBENA_TRY_LET(cq, changeable(CompletionQueue::of(handle), "cq"));
    return cq->resize(entries);
  });
}

VERBENA_EXPORT int ibv_destroy_cq(ibv_cq* cq) { return destroy("ibv_destroy_cq", CompletionQueue::of(cq)); }

VERBENA_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* handle) {
  return pointer_or_null("ibv_create_comp_channel", [&]() -> Result<CompletionChannel*> {
    VERBENA_TRY_LET(context, usable_context(handle));
    return context->make<CompletionChannel>();
  });
}

VERBENA_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy("ibv_destroy_comp_channel", static_cast<CompletionChannel*>(channel));
}

VERBENA_EXPORT int ibv_get_cq_event(ibv_comp_channel* handle, ibv_cq** cq, void** cq_context) {
  constexpr const char* kCall = "ibv_get_cq_event";
  auto* channel = static_cast<CompletionChannel*>(handle);
  const auto catch_up = [&]() -> Status {
    VERBENA_TRY(usable(channel, "the channel"));
    channel->device().progress().make_progress();
    channel->before_waiting();
    VERBENA_TRY(check_given(cq, "cq"));
    return check_given(cq_context, "cq_context");
  };
  if (zero_or_errno(kCall, catch_up) != 0) return -1;
  while (const auto number = await_notification(kCall, channel->notifier())) {
    if (CompletionQueue* source = channel->take_event(*number)) {
      *cq = &source->plain;
      *cq_context = source->plain.cq_context;
      return 0;
    }
  }
  return -1;
}

VERBENA_EXPORT void ibv_ack_cq_events(ibv_cq* handle, unsigned count) {
  CompletionQueue* cq = CompletionQueue::of(handle);
  if (is_live("ibv_ack_cq_events", cq, "the CQ") && !cq->device().is_inherited())
    cq->completion_events().acknowledged(count);
}

}  // namespace verbena::verbs
