// Channels, events, and the calls that wait for one.

#include "base/enum_value.hpp"
#include "rdmacm/boundary.hpp"
#include "rdmacm/queues.hpp"

using namespace verbena;
using namespace verbena::rdmacm;

namespace {

// The next event that the program is to see. If there is none, null, and `waiter` has entered the channel.
Result<Event*> next_event(Channel& channel, Channel::Waiter& waiter) {
  for (;;) {
    Event* event = nullptr;
    {
      VERBENA_TRY_LET(locked, channel.runtime().lock());
      channel.warn_of_new_credentials();
      if (const Event* oldest = channel.front()) {
        VERBENA_TRY_SET(event, oldest->owner->fetch_event(locked));
      }
      waiter.leave();
      if (event == nullptr) {
        waiter.enter(channel);
        return nullptr;
      }
    }
    if (event->owner->process_event(*event)) return event;
    Id::acknowledge(event);
  }
}

int errno_of(const rdma_cm_event& event) {
  return event.event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(event.status);
}

// Waits for the next event of a synchronous id, which replaces the one in id->event.
int await_event(Id& id) {
  int outcome = 0;
  do {
    {
      const os::NoCancellation no_cancellation;
      id.acknowledge_last_event();
    }
    outcome = rdma_get_cm_event(id.channel, &id.event);
  } while (outcome == 0 && id.event->event == RDMA_CM_EVENT_ADDR_CHANGE);  // No call waits for that.
  return outcome;
}

Status take_request(Id& listener, rdma_cm_id*& taken) {
  auto& requested = *static_cast<Id*>(listener.event->id);
  requested.event = std::exchange(listener.event, nullptr);
  if (std::optional<ibv_qp_init_attr> attributes = listener.qp_for_requests) {
    if (const Status created = create_qp(requested, listener.pd, *attributes); !created) {
      VERBENA_TRY(requested.destroy());
      return created;
    }
  }
  taken = &requested;
  return {};
}

}  // namespace

int rdmacm::await_outcome(rdma_cm_id* public_id) {
  auto& id = *static_cast<Id*>(public_id);
  if (await_event(id) != 0) return -1;
  if (errno_of(*id.event) == 0) return 0;
  errno = errno_of(*id.event);
  return -1;
}

VERBENA_EXPORT rdma_event_channel* rdma_create_event_channel() {
  return pointer_or_null(__func__, []() -> Result<rdma_event_channel*> {
    VERBENA_TRY_LET(runtime, Runtime::get());
    VERBENA_TRY_LET(channel, Channel::create(*runtime));
    channel->hand_to_program();
    return channel.get();
  });
}

VERBENA_EXPORT void rdma_destroy_event_channel(rdma_event_channel* channel) {
  zero_or_errno(__func__, [&]() -> Status {
    VERBENA_TRY(check_given(channel, "the channel"));
    return static_cast<Channel*>(channel)->close();
  });
}

VERBENA_EXPORT int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  os::cancellation_point();
  Channel::Waiter waiter;
  Event* next = nullptr;
  const auto look = [&]() -> Status {
    VERBENA_TRY(check_given(channel, "the channel"));
    VERBENA_TRY(check_given(event, "the place for the event"));
    VERBENA_TRY_SET(next, next_event(*static_cast<Channel*>(channel), waiter));
    return {};
  };
  while (zero_or_minus_one(__func__, look) == 0) {
    if (next != nullptr) {
      *event = next;
      return 0;
    }
    if (!waiter.wait()) break;
  }
  return -1;
}

VERBENA_EXPORT int rdma_ack_cm_event(rdma_cm_event* event) {
  return zero_or_minus_one(__func__, [&]() -> Status {
    VERBENA_TRY(check_given(event, "the event"));
    Id::acknowledge(static_cast<Event*>(event));
    return {};
  });
}

VERBENA_EXPORT int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
  const auto check = [&](Id& listener) -> Status {
    VERBENA_TRY(check_given(id, "the place for the new id"));
    return listener.check_synchronous_listener();
  };
  if (with_id(__func__, listen, check) != 0 || await_event(*static_cast<Id*>(listen)) != 0) return -1;
  return with_id(__func__, listen, [&](Id& listener) -> Status {
    if (listener.event->event == RDMA_CM_EVENT_CONNECT_REQUEST) return take_request(listener, *id);
    return Error{EINVAL, "the listener got {} instead of a request", rdma_event_str(listener.event->event)};
  });
}

VERBENA_EXPORT int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return with_id(__func__, id, [&](Id& self) { return self.migrate(static_cast<Channel*>(channel)); });
}

VERBENA_EXPORT const char* rdma_event_str(rdma_cm_event_type event) {
  static constexpr std::array kNames = {"RDMA_CM_EVENT_ADDR_RESOLVED",
                                        "RDMA_CM_EVENT_ADDR_ERROR",
                                        "RDMA_CM_EVENT_ROUTE_RESOLVED",
                                        "RDMA_CM_EVENT_ROUTE_ERROR",
                                        "RDMA_CM_EVENT_CONNECT_REQUEST",
                                        "RDMA_CM_EVENT_CONNECT_RESPONSE",
                                        "RDMA_CM_EVENT_CONNECT_ERROR",
                                        "RDMA_CM_EVENT_UNREACHABLE",
                                        "RDMA_CM_EVENT_REJECTED",
                                        "RDMA_CM_EVENT_ESTABLISHED",
                                        "RDMA_CM_EVENT_DISCONNECTED",
                                        "RDMA_CM_EVENT_DEVICE_REMOVAL",
                                        "RDMA_CM_EVENT_MULTICAST_JOIN",
                                        "RDMA_CM_EVENT_MULTICAST_ERROR",
                                        "RDMA_CM_EVENT_ADDR_CHANGE",
                                        "RDMA_CM_EVENT_TIMEWAIT_EXIT",
                                        "RDMA_CM_EVENT_ADDRINFO_RESOLVED",
                                        "RDMA_CM_EVENT_ADDRINFO_ERROR",
                                        "RDMA_CM_EVENT_USER"};
  static_assert(kNames.size() == kUserEvent + 1);
  const std::uint32_t index = number_in(event);
  return index < kNames.size() ? kNames[index] : "UNKNOWN EVENT";
}
