#pragma once

#include <infiniband/verbs.h>

#include "base/c_boundary.hpp"
#include "device/context.hpp"

// The header wraps these exported functions in macros of the same names.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

// Exports private_<name> as <name> of rdma-core's private interface, which has had each of these versions.
#define VERBENA_PRIVATE_VERSION(name, version) ".symver private_" #name ", " #name version "\n"
#define VERBENA_PRIVATE_SYMBOL(name)                                                                                \
  asm(VERBENA_PRIVATE_VERSION(name, "@@IBVERBS_PRIVATE_34") VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_57")    \
          VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_59") VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_64") \
              VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_65"));

namespace verbena::verbs {

// Each file of the boundary enters its own functions in a new context's tables.
void install_device_operations(verbs_context& operations);
void install_memory_operations(verbs_context& operations);
void install_cq_operations(verbs_context& operations);
void install_qp_operations(verbs_context& operations);
void install_srq_operations(verbs_context& operations);
void install_unsupported_operations(verbs_context& operations);

inline Status check_given(const void* pointer, const char* name) {
  if (pointer == nullptr) return Error{EINVAL, "{} is null", name};
  return {};
}

// The object behind a handle, unless that is null or was inherited through fork.
template <class T>
Result<T*> usable(T* object, const char* name) {
  if (object == nullptr) return check_given(object, name).error();
  VERBENA_TRY(object->device().check_usable());
  return object;
}

inline Result<device::Context*> usable_context(ibv_context* context) {
  if (context == nullptr) {
    return Error{EINVAL,
                 "the context is null; if it is a CM id's, a wildcard bind gives none: use that of a request's id"};
  }
  return usable(&device::Context::of(context), "the context");
}

// A destroy verb.
inline int destroy(const char* call, device::Object* object) {
  return zero_or_errno(call, [&]() -> Status {
    return object == nullptr ? check_given(object, "the object") : object->owner().destroy(*object);
  });
}

// zero_or_errno for the data path, which has no cancellation point to guard against and no time to spare.
template <class Body>
int posted_or_errno(const char* call, const device::Object& object, Body&& body) {
  if (object.device().is_inherited()) [[unlikely]]
    return refuse(call, object.device().check_usable().error());
  const UnseenAccesses unseen;
  note_release();
  try {
    const Status status = body();
    return status ? 0 : refuse(call, status.error());
  } catch (const std::bad_alloc&) {
    return refuse(call, Error{ENOMEM, "the process is out of memory"});
  }
}

// Waits for a ring as read(2) would, and reports a failure unless it is one that callers expect.
inline std::optional<std::uint32_t> await_ring(const char* call, const os::Doorbell& doorbell) {
  const auto ring = os::Doorbell::wait(doorbell.fd(), doorbell.address().secret);
  if (!ring && errno != EAGAIN && errno != EINTR) report_refusal(call, Error::from_errno("read"));
  return ring;
}

}  // namespace verbena::verbs
