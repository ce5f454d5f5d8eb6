// A QP's send queue: the requests that have been posted and have not completed, and the count of those whose completion
// has not been polled. All but retire() needs the QP's send lock.
#pragma once

#include "device/address_handle.hpp"
#include "device/send_request.hpp"
#include "device/work_queue.hpp"

namespace verbena::device {

// The call that posts: ibv_post_send, ibv_wr_complete or ibv_bind_mw.
enum class Posting : std::uint8_t { chain, batch, type_1_bind };

class SendQueue final : public WorkQueue {
 public:
  Status open(ProtectionDomain& pd, ibv_qp_type type, const ibv_qp_cap& cap, bool signal_all);

  // Checks a request and copies it into the next slot.
  Status append(const ibv_send_wr& wr, Posting posting);
  // Takes back the newest requests, none of which has started.
  void remove_last(std::uint32_t count) { posted_ -= count; }

  // The fast path finishes a request within its post, so it counts against max_send_wr but is not copied into a slot.
  bool can_take_fast_path(const ibv_send_wr& wr) const {
    return is_empty() && posted_ - retired_.load(std::memory_order_relaxed) < fast_path_room_ &&
           static_cast<std::uint32_t>(wr.num_sge) <= max_sge_ &&
           (type_ != IBV_QPT_UD ||
            (wr.wr.ud.ah != nullptr && static_cast<const AddressHandle*>(wr.wr.ud.ah)->pd_number() == pd_));
  }
  bool allows_length(const ibv_send_wr& wr, std::uint32_t length) const {
    return (wr.send_flags & IBV_SEND_INLINE) == 0 || length <= max_inline_;
  }
  void forbid_fast_path() { fast_path_room_ = 0; }
  std::uint32_t count_fast_path() { return completed_ = ++posted_; }
  bool is_signalled(std::uint32_t flags) const { return ((flags | forced_flags_) & IBV_SEND_SIGNALED) != 0; }

  ibv_qp_type type() const { return type_; }
  std::uint32_t size() const { return posted_ - completed_; }
  bool is_empty() const { return posted_ == completed_; }
  SendRequest& front() const { return slot(first_); }
  SendRequest& back() const { return queued(size() - 1); }
  SendRequest& queued(std::uint32_t behind_front) const {
    const std::uint32_t position = first_ + behind_front;
    return slot(position < max_wr_ ? position : position - max_wr_);
  }
  // Returns the mark for its completion, which retires it together with the unsignalled ones before it.
  std::uint32_t pop_front() {
    ++completed_;
    first_ = is_empty() || first_ + 1 == max_wr_ ? 0 : first_ + 1;  // Restarting at slot 0 keeps it in the cache.
    return completed_;
  }

  bool may_have_completions() const { return completed_ != retired_.load(std::memory_order_relaxed); }
  void retire(std::uint32_t mark) override { retired_.store(mark, std::memory_order_relaxed); }
  // Only when none of the queue's completions is left.
  void clear();

 private:
  bool has_room() const { return posted_ - retired_.load(std::memory_order_relaxed) < max_wr_; }
  SendRequest& slot(std::uint32_t position) const {
    return *reinterpret_cast<SendRequest*>(memory_.get() + std::size_t{position} * stride_);
  }
  Status copy_data(const ibv_send_wr& wr, Posting posting, SendRequest& request) const;
  Status copy_target(const ibv_send_wr& wr, Posting posting, SendRequest& request) const;

  std::uint32_t posted_ = 0;
  std::uint32_t completed_ = 0;
  std::atomic<std::uint32_t> retired_{0};
  std::uint32_t first_ = 0;
  std::uint32_t max_wr_ = 0;
  std::uint32_t fast_path_room_ = 0;
  std::uint32_t max_sge_ = 0;
  std::uint32_t max_read_sge_ = 0;
  std::uint32_t max_inline_ = 0;
  std::uint32_t pd_ = 0;
  std::uint32_t stride_ = 0;
  std::uint32_t forced_flags_ = 0;
  bool has_atomics_ = true;
  ibv_qp_type type_ = IBV_QPT_RC;
  ProtectionDomain::QueueMemory memory_;
};

}  // namespace verbena::device
