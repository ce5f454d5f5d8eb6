#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <vector>
#include <verbena/nd_platform.hpp>

#include "base/byte_order.hpp"
#include "os/biased_lock.hpp"
#include "os/cancellation.hpp"
#include "os/fd.hpp"

// All that the provider asks of the operating system. Another system needs this file and platform_linux.cpp anew.
namespace verbena::nd::platform {

using FastLock = os::BiasedLock;
using Uninterrupted = os::NoCancellation;  // The thread is not cancelled while it has one.

// Each is its own inverse.
inline std::uint32_t big_endian(std::uint32_t number) { return big_endian32(number); }
inline std::uint64_t big_endian(std::uint64_t number) { return big_endian64(number); }

inline std::uintptr_t this_thread() { return os::this_thread_token(); }
std::int64_t this_process();
void prepare_fast_locks();

// The IP addresses of the interfaces that are up.
Result<std::vector<sockaddr_storage>> interface_addresses();

// Tells the program of a request's status.
inline void set_status(OVERLAPPED& overlapped, HRESULT status) { overlapped = {static_cast<ULONG>(status), 0}; }
inline HRESULT status_of(const OVERLAPPED& overlapped) { return static_cast<HRESULT>(overlapped.Internal); }

// An adapter's three sources of events, the means to sleep on them, and the handle that the program waits on.
class Signals {
 public:
  struct Ready {
    bool connections = false;
    bool completions = false;
    bool device = false;
  };

  // From then on, fetching an event from an empty source fails instead of waiting.
  Status open(rdma_event_channel& connections, ibv_comp_channel& completions, ibv_context& device);

  Ready ready() const;
  // Returns when a source has an event or interrupt() has been called, and perhaps sooner. For one thread at a time.
  void sleep() const;
  void interrupt() const;

  HANDLE handle() const { return handle_.get(); }
  // What makes the handle readable: an event at a source, and a raised flag.
  void show_events(bool shown);
  void raise_flag();
  void lower_flag();

 private:
  os::Fd sources_;
  os::Fd interruption_;
  os::Fd flag_;
  os::Fd handle_;
  bool shows_events_ = false;
  bool flag_is_raised_ = false;
};

}  // namespace verbena::nd::platform
