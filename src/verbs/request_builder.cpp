#include "verbs/request_builder.hpp"

#include <vector>

#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

using device::QueuePair;

// The bit of send_ops_flags for an opcode.
constexpr std::uint64_t flag_of(std::uint32_t opcode) {
  return opcode == IBV_WR_ATOMIC_WRITE ? std::uint64_t{IBV_QP_EX_WITH_ATOMIC_WRITE} : std::uint64_t{1} << opcode;
}
static_assert(flag_of(IBV_WR_SEND_WITH_INV) == IBV_QP_EX_WITH_SEND_WITH_INV);

// Collects ordinary work requests between ibv_wr_start and ibv_wr_complete, which posts them all or none. The calls
// in between cannot fail, so the first mistake is kept until then.
class RequestBuilder final : public QueuePair::Extension {
 public:
  RequestBuilder(QueuePair& qp, std::uint64_t operations) : qp_(qp), operations_(operations) {}

  static RequestBuilder& of(ibv_qp_ex* qp) {
    return static_cast<RequestBuilder&>(*static_cast<QueuePair*>(qp)->extension());
  }

  void start() {
    if (lock_.is_mine()) [[unlikely]] {
      report(MessageName{"would-hang"}.with("ibv_wr_start"),
             Error{0, "ibv_wr_start would never return with an adapter"},
             Error{0, "the last batch was neither completed nor aborted, and is dropped"});
    } else {
      lock_.lock();
    }
    requests_.clear();
    sges_.clear();
    inline_bytes_.clear();
    mistake_ = Status{};
    lacks_data_ = false;
  }
  void abort() {
    if (check_started("ibv_wr_abort")) lock_.unlock();
  }

  int complete() {
    if (!check_started("ibv_wr_complete")) return EINVAL;
    check_last_has_data();
    const std::unique_lock unlock_at_end{lock_, std::adopt_lock};
    return posted_or_errno("ibv_wr_complete", qp_, [this]() -> Status {
      VERBENA_TRY(mistake_);
      ibv_send_wr* first = link_requests();
      return first != nullptr ? qp_.post_send(first, device::Posting::batch) : Status{};
    });
  }

  ibv_send_wr& begin(ibv_wr_opcode opcode) {
    if (!check_started("ibv_wr")) return nowhere_;
    check_last_has_data();
    lacks_data_ = !device::kOperations[opcode].is_local();
    if ((operations_ & flag_of(opcode)) == 0) {
      note(Error{EINVAL, "the QP's send_ops_flags do not include {}", device::kOperations[opcode].name});
    }
    const unsigned flags = qp_.wr_flags & ~unsigned{IBV_SEND_INLINE};
    grow([&] { requests_.push_back({.wr_id = qp_.wr_id, .opcode = opcode, .send_flags = flags}); });
    return current();
  }

  ibv_send_wr& begin_remote(ibv_wr_opcode opcode, std::uint32_t rkey, std::uint64_t address) {
    ibv_send_wr& wr = begin(opcode);
    wr.wr.rdma = {address, rkey};
    return wr;
  }

  ibv_send_wr& current() {
    if (!lock_.is_held()) [[unlikely]]
      return nowhere_;
    if (!requests_.empty()) return requests_.back();
    note(Error{EINVAL, "a setter was called before any operation"});
    return nowhere_;
  }

  void set_sges(std::span<const ibv_sge> list) {
    if (!begin_data(list.size())) return;
    grow([&] { sges_.insert(sges_.end(), list.begin(), list.end()); });
  }

  void set_inline(std::span<const ibv_data_buf> parts) {
    if (!begin_data(1)) return;
    current().send_flags |= IBV_SEND_INLINE;
    const std::size_t start = inline_bytes_.size();
    grow([&] {
      for (const ibv_data_buf& part : parts) {
        if (part.length > device::kMaxInlineData) return note(Error{ENOMEM, "{} bytes cannot be inline", part.length});
        const auto* bytes = static_cast<const std::byte*>(part.addr);
        if (device::Watcher* watcher = qp_.watcher()) [[unlikely]] {
          const auto address = reinterpret_cast<std::uint64_t>(bytes);
          watcher->before_inlining({address, address + part.length});
        }
        inline_bytes_.insert(inline_bytes_.end(), bytes, bytes + part.length);
      }
      sges_.push_back({start, static_cast<std::uint32_t>(inline_bytes_.size() - start), 0});
    });
  }

 private:
  bool check_started(const char* call) const {
    if (lock_.is_held()) [[likely]]
      return true;
    report_crash(call, Error{0, "it must follow ibv_wr_start"});
    return false;
  }

  void check_last_has_data() const {
    if (lacks_data_) [[unlikely]]
      report_crash("ibv_wr", Error{0, "an operation has no data; for none, call ibv_wr_set_sge_list with 0"});
  }

  void note(const Error& mistake) {
    if (mistake_) mistake_ = mistake;
  }

  void grow(auto add) {
    const TsanIgnoreScope tsan_ignores;
    try {
      add();
    } catch (const std::bad_alloc&) {
      note(Error{ENOMEM, "the process is out of memory"});
    }
  }

  bool begin_data(std::size_t sge_count) {
    if (!lock_.is_held()) [[unlikely]]
      return false;
    lacks_data_ = false;
    ibv_send_wr& wr = current();
    if (wr.num_sge != 0) note(Error{EINVAL, "wr_id {} has its data set twice", wr.wr_id});
    if (sge_count > device::kMaxSge) note(Error{ENOMEM, "wr_id {} has {} SGEs", wr.wr_id, sge_count});
    wr.num_sge = static_cast<int>(sge_count);
    return static_cast<bool>(mistake_);
  }

  // The pointers are filled in only now, when the vectors can no longer reallocate.
  ibv_send_wr* link_requests() {
    ibv_sge* list = sges_.data();
    for (ibv_send_wr& wr : requests_) {
      wr.next = &wr == &requests_.back() ? nullptr : &wr + 1;
      wr.sg_list = std::exchange(list, list + wr.num_sge);
      if ((wr.send_flags & IBV_SEND_INLINE) != 0)
        wr.sg_list->addr += reinterpret_cast<std::uint64_t>(inline_bytes_.data());
    }
    return requests_.empty() ? nullptr : requests_.data();
  }

  QueuePair& qp_;
  std::uint64_t operations_;
  device::BatchLock lock_;
  std::vector<ibv_send_wr> requests_;
  std::vector<ibv_sge> sges_;
  std::vector<std::byte> inline_bytes_;
  Status mistake_;
  bool lacks_data_ = false;  // The last operation awaits its setter.
  ibv_send_wr nowhere_{};
};

RequestBuilder& builder(ibv_qp_ex* qp) { return RequestBuilder::of(qp); }

void install_operations(device::ExtendedQp& table) {
  using u32 = std::uint32_t;
  using u64 = std::uint64_t;
  table.wr_send = [](ibv_qp_ex* qp) { builder(qp).begin(IBV_WR_SEND); };
  table.wr_send_imm = [](ibv_qp_ex* qp, __be32 data) { builder(qp).begin(IBV_WR_SEND_WITH_IMM).imm_data = data; };
  table.wr_send_inv = [](ibv_qp_ex* qp, u32 key) { builder(qp).begin(IBV_WR_SEND_WITH_INV).invalidate_rkey = key; };
  table.wr_local_inv = [](ibv_qp_ex* qp, u32 key) { builder(qp).begin(IBV_WR_LOCAL_INV).invalidate_rkey = key; };
  table.wr_send_tso = [](ibv_qp_ex* qp, void*, std::uint16_t, std::uint16_t) { builder(qp).begin(IBV_WR_TSO); };
  table.wr_rdma_read = [](ibv_qp_ex* qp, u32 key, u64 at) { builder(qp).begin_remote(IBV_WR_RDMA_READ, key, at); };
  table.wr_rdma_write = [](ibv_qp_ex* qp, u32 key, u64 at) { builder(qp).begin_remote(IBV_WR_RDMA_WRITE, key, at); };
  table.wr_rdma_write_imm = [](ibv_qp_ex* qp, u32 key, u64 at, __be32 data) {
    builder(qp).begin_remote(IBV_WR_RDMA_WRITE_WITH_IMM, key, at).imm_data = data;
  };
  table.wr_atomic_write = [](ibv_qp_ex* qp, u32 key, u64 at, const void* value) {
    builder(qp).begin_remote(IBV_WR_ATOMIC_WRITE, key, at);
    builder(qp).set_inline(std::array{ibv_data_buf{const_cast<void*>(value), sizeof(u64)}});
  };
  table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, u32 key, u64 at, u64 compare, u64 swap) {
    builder(qp).begin(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {at, compare, swap, key};
  };
  table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, u32 key, u64 at, u64 add) {
    builder(qp).begin(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {at, add, 0, key};
  };
  table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, u32 key, const ibv_mw_bind_info* info) {
    builder(qp).begin(IBV_WR_BIND_MW).bind_mw = {window, key, *info};
  };
}

void install_setters(ibv_qp_ex& table) {
  using u32 = std::uint32_t;
  table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, u32 number, u32 qkey) {
    builder(qp).current().wr.ud = {ah, number, qkey};
  };
  table.wr_set_xrc_srqn = [](ibv_qp_ex* qp, u32 number) { builder(qp).current().qp_type.xrc.remote_srqn = number; };
  table.wr_set_sge = [](ibv_qp_ex* qp, u32 lkey, std::uint64_t address, u32 length) {
    builder(qp).set_sges(std::array{ibv_sge{address, length, lkey}});
  };
  table.wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* list) {
    builder(qp).set_sges({list, count});
  };
  table.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, std::size_t length) {
    builder(qp).set_inline(std::array{ibv_data_buf{address, length}});
  };
  table.wr_set_inline_data_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* list) {
    builder(qp).set_inline({list, count});
  };
}

}  // namespace

Status check_send_operations(std::uint32_t qp_type, std::uint64_t send_ops_flags, bool has_atomics) {
  std::uint64_t possible = 0;
  for (std::uint32_t opcode = 0; opcode < device::kOperations.size(); ++opcode) {
    if (qp_type < 32 && (device::kOperations[opcode].qp_types >> qp_type & 1) != 0) possible |= flag_of(opcode);
  }
  if (!has_atomics) possible &= ~(flag_of(IBV_WR_ATOMIC_CMP_AND_SWP) | flag_of(IBV_WR_ATOMIC_FETCH_AND_ADD));
  if ((send_ops_flags & ~possible) == 0) return {};
  return Error{EOPNOTSUPP, "a QP of type {} cannot do send_ops_flags {x}", qp_type, send_ops_flags & ~possible};
}

void install_request_builder(QueuePair& qp, std::uint64_t send_ops_flags) {
  qp.extension() = std::make_unique<RequestBuilder>(qp, send_ops_flags);
  qp.wr_start = [](ibv_qp_ex* handle) { builder(handle).start(); };
  qp.wr_complete = [](ibv_qp_ex* handle) { return builder(handle).complete(); };
  qp.wr_abort = [](ibv_qp_ex* handle) { builder(handle).abort(); };
  if ((send_ops_flags & IBV_QP_EX_WITH_ATOMIC_WRITE) != 0)
    qp.warn_of_adapters("atomic-write", "asking for atomic writes",
                        Error{0, "a ConnectX has none, and gives EOPNOTSUPP"});
  install_operations(qp);
  install_setters(qp);
}

}  // namespace verbena::verbs
