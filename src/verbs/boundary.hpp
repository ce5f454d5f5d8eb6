// What the files that implement the verbs share: checks of handles, and the conversion of errors to return values.
#pragma once

#include <infiniband/verbs.h>

#include "base/saved_errno.hpp"
#include "device/attributes.hpp"
#include "device/context.hpp"
#include "device/live_objects.hpp"
#include "report/c_boundary.hpp"

// verbs.h wraps these exported functions in macros of the same names.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace verbena::verbs {

// Each file of the boundary enters its own functions in a new context's tables.
void install_device_operations(verbs_context& operations);
void install_memory_operations(verbs_context& operations);
void install_cq_operations(verbs_context& operations);
void install_qp_operations(verbs_context& operations);
void install_srq_operations(verbs_context& operations);
void install_old_operations(verbs_context& operations);
void install_unsupported_operations(verbs_context& operations);

inline Status check_given(const void* pointer, const char* name) {
  if (pointer == nullptr) return Error{EINVAL, "{} is null", name};
  return {};
}

// Reports a mistake that does no harm here, but would with an adapter.
inline void report_crash(const char* call, const Error& mistake) {
  report(MessageName{"would-crash"}.with(call), Error{0, "{} would crash or corrupt memory with an adapter", call},
         mistake);
}

// Reports a handle that is null or stale, for a call that has no way to fail.
inline bool is_live(const char* call, const device::Object* object, const char* name) {
  const Status live = device::live_objects::check(object, name);
  if (!live) report_crash(call, live.error());
  return static_cast<bool>(live);
}

// The object behind a handle, unless that is null or stale, or was inherited through fork.
template <class T>
Result<T*> usable(T* object, const char* name) {
  VERBENA_TRY(device::live_objects::check(static_cast<const device::Object*>(object), name));
  VERBENA_TRY(object->device().check_usable());
  return object;
}

// Like usable, and also fails if `verbena fault` has removed the device.
template <class T>
Result<T*> changeable(T* object, const char* name) {
  VERBENA_TRY(usable(object, name));
  VERBENA_TRY(object->owner().check_present());
  return object;
}

inline Result<device::Context*> usable_context(ibv_context* context) {
  if (context == nullptr) {
    return Error{EINVAL,
                 "the context is null; if it is a CM id's, a wildcard bind gives none: use that of a request's id"};
  }
  device::Context* opened = &device::Context::of(context);
  VERBENA_TRY(device::live_objects::check(opened, "the context"));
  VERBENA_TRY(opened->device().check_usable());
  return opened;
}

// An unused entry reads as zeros, since programs walk the whole table.
inline Result<ibv_gid_entry> gid_or_zeros(ibv_context* handle, std::uint32_t port, std::uint32_t index) {
  VERBENA_TRY_LET(context, usable_context(handle));
  auto entry = device::gid_entry(context->device().process().session(), port, index);
  if (!entry && entry.error().code() == ENODATA) return ibv_gid_entry{};
  return entry;
}

// For the ibv_*_str functions.
template <std::size_t N, class Enum>
const char* look_up(const std::array<const char*, N>& names, const Enum& value) {
  const std::uint32_t index = number_in(value);
  return index < N ? names[index] : "unknown";
}

inline int destroy(const char* call, device::Object* object) {
  return zero_or_errno(call, [&]() -> Status {
    VERBENA_TRY(device::live_objects::check(object, "the object"));
    return object->owner().destroy(*object);
  });
}

// Like zero_or_errno, for the data path, which has no cancellation point to guard against and no time to spare. As with
// an adapter, errno is left alone.
template <class Body>
int posted_or_errno(const char* call, const device::Object& object, Body&& body) {
  const SavedErrno saved_errno;
  if (object.device().is_inherited()) [[unlikely]]
    return refuse(call, object.device().check_usable().error());
  const TsanIgnoreScope tsan_ignores;
  tsan_release();
  try {
    const Status status = body();
    return status ? 0 : refuse(call, status.error());
  } catch (const std::bad_alloc&) {
    return refuse(call, Error{ENOMEM, "the process is out of memory"});
  }
}

// Like posted_or_errno, and sets `*bad_wr`. `body` leaves `wr` at the request that it refuses.
template <class Request, class Body>
int post_list(const char* call, const device::Object& object, Request*& wr, Request** bad_wr, Body&& body) {
  const int failure = posted_or_errno(call, object, body);
  if (failure == 0) [[likely]]
    return 0;
  if (bad_wr != nullptr) {
    *bad_wr = wr;
  } else {
    report_crash(call, Error{0, "it refuses a request, and bad_wr is null"});
  }
  return failure;
}

// Waits for a notification as read(2) would, and reports a failure unless it is one that callers expect.
inline std::optional<std::uint32_t> await_notification(const char* call, const os::Notifier& notifier) {
  const auto number = os::Notifier::wait(notifier.fd(), notifier.address());
  if (!number && errno != EAGAIN && errno != EINTR) report_refusal(call, Error::from_errno("read"));
  return number;
}

}  // namespace verbena::verbs
