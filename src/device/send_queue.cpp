#include "device/send_queue.hpp"

#include "device/device.hpp"
#include "device/memory_region.hpp"
#include "report/names.hpp"

namespace verbena::device {
namespace {

// Adapters ignore unknown send flags.
constexpr std::uint32_t kKnownFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

Status copy_bind(const ibv_send_wr& wr, Posting posting, SendRequest& request) {
  const ibv_mw_bind_info& info = wr.bind_mw.bind_info;
  if (wr.bind_mw.mw == nullptr) return Error{EINVAL, "wr_id {} binds a null window", wr.wr_id};
  const bool is_type_1 = posting == Posting::type_1_bind;
  if (is_type_1 != (wr.bind_mw.mw->type == IBV_MW_TYPE_1))
    return Error{EINVAL, "a type 1 window is bound with ibv_bind_mw"};
  if (info.mr == nullptr && info.length != 0) return Error{EINVAL, "wr_id {} binds to a null region", wr.wr_id};
  const std::uint32_t of_region = info.mr != nullptr ? static_cast<MemoryRegion*>(info.mr)->registration().access : 0;
  if (is_type_1 && ((info.mw_access_flags | of_region) & IBV_ACCESS_ZERO_BASED) != 0)
    return Error{EINVAL, "neither a type 1 window nor its region can be zero-based"};
  const std::uint32_t window = static_cast<MemoryWindow*>(wr.bind_mw.mw)->first_key();
  request.bind = {.address = info.addr,
                  .length = info.length,
                  .window = window,
                  .new_rkey = shm::with_low_byte(window, wr.bind_mw.rkey),
                  .region_lkey = info.mr != nullptr ? info.mr->lkey : 0,
                  .access = info.mw_access_flags};
  return {};
}

}  // namespace

Status SendQueue::open(ProtectionDomain& pd, ibv_qp_type type, const ibv_qp_cap& cap, bool signal_all) {
  max_wr_ = cap.max_send_wr;
  max_sge_ = cap.max_send_sge;
  fast_path_room_ = max_wr_;
  max_read_sge_ = pd.device().limits().max_sge_rd;
  pd_ = pd.number();
  max_inline_ = cap.max_inline_data;
  const std::size_t trailer = std::max<std::size_t>(max_sge_ * sizeof(ibv_sge), max_inline_);
  stride_ = (sizeof(SendRequest) + trailer + 15) / 16 * 16;
  forced_flags_ = signal_all ? IBV_SEND_SIGNALED : 0;
  type_ = type;
  has_atomics_ = pd.device().limits().has_atomics();
  if (max_wr_ == 0) return {};
  VERBENA_TRY_SET(memory_, pd.allocate(std::size_t{max_wr_} * stride_, ObjectKind::queue_pair));
  return {};
}

Status SendQueue::append(const ibv_send_wr& wr, Posting posting) {
  const auto opcode = number_in(wr.opcode);
  const Operation& operation = kOperations[opcode < kOperations.size() ? opcode : std::uint32_t{IBV_WR_DRIVER1}];
  if ((operation.qp_types & Operation::type_bit(type_)) == 0) [[unlikely]] {
    return Error{EINVAL,   "wr_id {} asks for {} (opcode {}), which a QP of type {} cannot do",
                 wr.wr_id, operation.name,
                 opcode,   name_of(type_)};
  }
  if (!has_room()) [[unlikely]] {
    return Error{ENOMEM,
                 "the send queue is full: it holds {} requests, and a slot is free only once its own or a later "
                 "signalled completion has been polled; signal and poll more often, or raise max_send_wr",
                 max_wr_}
        .as_answer();
  }
  SendRequest& request = queued(posted_ - completed_);
  request.wr_id = wr.wr_id;
  request.operation = &operation;
  request.immediate = wr.imm_data;
  request.flags = wr.send_flags & kKnownFlags;
  VERBENA_TRY(copy_data(wr, posting, request));
  VERBENA_TRY(copy_target(wr, posting, request));
  ++posted_;
  return {};
}

inline Status SendQueue::copy_data(const ibv_send_wr& wr, Posting posting, SendRequest& request) const {
  const Operation& operation = *request.operation;
  const std::uint32_t count = operation.is_local() ? 0 : wr.num_sge;
  if (count == 0) request.flags &= ~IBV_SEND_INLINE;
  if (count > max_sge_ && (posting != Posting::batch || !request.is_inline())) [[unlikely]] {
    return Error{ENOMEM, "wr_id {} has {} SGEs, but the queue was created for {}", wr.wr_id, wr.num_sge, max_sge_};
  }
  if (count > max_read_sge_ && operation.kind == Operation::Kind::read) [[unlikely]] {
    return Error{EINVAL, "wr_id {} is a READ with {} SGEs, but max_sge_rd is {}", wr.wr_id, count, max_read_sge_};
  }
  if (count != 0 && wr.sg_list == nullptr) [[unlikely]]
    return Error{EINVAL, "wr_id {} has no sg_list", wr.wr_id};
  const std::span list{wr.sg_list, count};
  std::uint64_t length = 0;
  for (const ibv_sge& sge : list) length += sge.length;
  request.length = length;
  if (!request.is_inline()) {
    request.sge_count = count;
    auto* copy = reinterpret_cast<ibv_sge*>(request.trailer());
    for (const ibv_sge& sge : list) *copy++ = {sge.addr, sge.length, sge.lkey};
    return {};
  }
  if (length > max_inline_) [[unlikely]] {
    return Error{
        ENOMEM,
        "wr_id {} has {} bytes inline, but the QP was granted {}; raise max_inline_data, or leave out IBV_SEND_INLINE",
        wr.wr_id, length, max_inline_};
  }
  request.sge_count = 0;
  std::byte* to = request.trailer();
  for (const ibv_sge& sge : list) {
    if (sge.length != 0) copy_bytes(to, reinterpret_cast<const std::byte*>(sge.addr), sge.length);
    to += sge.length;
  }
  return {};
}

inline Status SendQueue::copy_target(const ibv_send_wr& wr, Posting posting, SendRequest& request) const {
  if (type_ == IBV_QPT_UD) {
    const auto* handle = static_cast<const AddressHandle*>(wr.wr.ud.ah);
    if (handle == nullptr) [[unlikely]]
      return Error{EINVAL, "wr_id {} has no address handle", wr.wr_id};
    request.datagram = {handle->route(), wr.wr.ud.remote_qpn & kMask24, wr.wr.ud.remote_qkey, handle->serial()};
    if (handle->pd_number() != pd_) [[unlikely]]
      request.flags |= SendRequest::kForeignAddress;
    return {};
  }
  request.srq_number = wr.qp_type.xrc.remote_srqn;
  switch (request.operation->kind) {
    case Operation::Kind::bind: return copy_bind(wr, posting, request);
    case Operation::Kind::atomic:
      if (!has_atomics_)
        return Error{EINVAL, "wr_id {} is an atomic, but the device's atomic_cap is IBV_ATOMIC_NONE", wr.wr_id};
      request.remote = {wr.wr.atomic.remote_addr, wr.wr.atomic.compare_add, wr.wr.atomic.swap, wr.wr.atomic.rkey};
      return {};
    default:
      request.remote.address = wr.wr.rdma.remote_addr;
      request.remote.rkey = wr.wr.rdma.rkey;
      return {};
  }
}

void SendQueue::clear() {
  posted_ = completed_ = first_ = 0;
  retired_.store(0);
}

}  // namespace verbena::device
