#pragma once

#include <deque>

#include "nd/object.hpp"
#include "nd/queue_lock.hpp"
#include "nd/request_ring.hpp"

namespace verbena::nd {

// The device's CQ, and before it the results that had to leave that early or never were in it: those of a QP that has
// been destroyed, those that Notify has looked at, and windows' invalidations.
class CompletionQueue final : public OverlappedObject<INDCompletionQueue, IID_INDCompletionQueue>, CompletionHandler {
 public:
  explicit CompletionQueue(Parent parent);
  Status open(SIZE_T entries);

  HRESULT STDMETHODCALLTYPE Resize(SIZE_T entries) override;
  HRESULT STDMETHODCALLTYPE Notify(DWORD type, OVERLAPPED* overlapped) override;
  SIZE_T STDMETHODCALLTYPE GetResults(ND_RESULT* results[], SIZE_T most) override;

  Device& device() override { return parent_.device; }
  ibv_cq* handle() const { return cq_.get(); }

  // Takes all completions out of the device's CQ, which may drop those of a QP that is destroyed.
  void drain() noexcept;
  // Cancels what a destroyed QP has left outstanding.
  void cancel_rest(RequestRing& ring) noexcept;
  // Completes the newest requests, which the device never had.
  void fail_last(RequestRing& ring, std::uint32_t count, HRESULT status) noexcept;
  // After those three, with the adapter's lock: completes the notifications that they call for.
  void notify_waiters();

 private:
  struct Completion {
    ND_RESULT* result;
    HRESULT status;
    std::uint32_t length;
    bool may_be_solicited;

    ND_RESULT* filled_in() const {
      result->Status = status;
      result->BytesTransferred = length;
      return result;
    }
  };

  ~CompletionQueue() override;
  void cancel() override;
  void on_completion_event() override;
  void on_overrun() override;

  Status check_size(SIZE_T entries);
  Result<HRESULT> notify(DWORD type, OVERLAPPED& overlapped);
  bool has_results(DWORD type);

  // These need `lock_`.
  template <class Take>
  int poll(SIZE_T most, Take take);
  void drain_locked() noexcept;
  SIZE_T take_buffered(ND_RESULT* results[], SIZE_T most);
  void buffer(Completion done) noexcept;

  Parent parent_;
  Owned<ibv_cq> cq_;

  QueueLock lock_;
  std::deque<Completion> buffered_;
  bool has_lost_results_ = false;

  // With the adapter's lock.
  OverlappedList awaiting_error_;
  OverlappedList awaiting_result_;
};

}  // namespace verbena::nd
