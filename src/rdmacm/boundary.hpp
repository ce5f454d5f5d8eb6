// What librdmacm's exported functions share: checking arguments, setting errno, and waiting on a synchronous id.
#pragma once

#include "rdmacm/id.hpp"
#include "report/c_boundary.hpp"

namespace verbena::rdmacm {

// Flags that older headers lack.
inline constexpr int kRaiSa = 0x10;   // RAI_SA
inline constexpr int kRaiDns = 0x20;  // RAI_DNS

template <class T>
Status check_given(const T* argument, const char* name) {
  if (argument == nullptr) return Error{EINVAL, "{} is null", name};
  return {};
}

// Runs `body` on the Id, and returns 0, or -1 with errno set.
template <class Body>
int with_id(const char* call, rdma_cm_id* id, Body&& body) {
  return zero_or_minus_one(call, [&]() -> Status {
    if (id == nullptr) return Error{EINVAL, "the id is null"};
    return body(*static_cast<Id*>(id));
  });
}

// Waits for the event that ends an operation of a synchronous id, leaves it in id->event and turns its status into
// errno. A cancellation point.
int await_outcome(rdma_cm_id* id);

// As with_id, for an operation that ends in an event. Another thread may get that event and destroy the id at once, so
// an id with a channel is not touched after `body`.
template <class Body>
int with_id_until_event(const char* call, rdma_cm_id* id, Body&& body) {
  const bool waits = id != nullptr && static_cast<Id*>(id)->is_synchronous();
  const int outcome = with_id(call, id, body);
  return outcome == 0 && waits ? await_outcome(id) : outcome;
}

}  // namespace verbena::rdmacm
