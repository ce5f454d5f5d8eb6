#include "cm/id_core.hpp"

#include <vector>

namespace verbena::ib_cm {
namespace {

constexpr std::size_t kMaxWaitingRequests = 16384;

verbena::Result<cm::Machine::Filter> filter_of(const Comparison& comparison, std::size_t field_size) {
  const std::size_t offset = comparison.offset;
  if (offset > field_size || comparison.bytes.size() > field_size - offset) {
    return Error{EINVAL, "a comparison of {} bytes at offset {} reaches beyond {} bytes of private data",
                 comparison.bytes.size(), offset, field_size};
  }
  return [offset, wanted = std::vector(comparison.bytes.begin(), comparison.bytes.end())](Bytes data) {
    if (wanted.empty()) return true;
    return offset + wanted.size() <= data.size() && std::ranges::equal(wanted, data.subspan(offset, wanted.size()));
  };
}

fabric::ManagementPort::Listener listener_of(std::uint64_t service_id, const Comparison& comparison) {
  return {service_id, comparison.bytes, static_cast<std::uint32_t>(comparison.offset)};
}

template <class Call>
bool succeeds(Call&& call) {
  try {
    return static_cast<bool>(call());
  } catch (...) {
    return false;
  }
}

}  // namespace

verbena::Result<std::shared_ptr<IdCore>> IdCore::create(ibv_context* context, Callback on_event) {
  if (!on_event) return Error{EINVAL, "an id needs a callback"};
  VERBENA_TRY_LET(manager, cm::Manager::of(context));
  VERBENA_TRY_LET(thread, cm::CallbackThread::get());
  auto core = std::make_shared<IdCore>(*manager, *thread);
  core->callbacks_.on_event = std::make_shared<Callback>(std::move(on_event));
  core->handle_ = cm::LockedManager{*manager}.create(*core);
  return core;
}

verbena::Result<cm::LockedManager> IdCore::lock() {
  VERBENA_TRY_LET(locked, manager_.lock());
  if (destroyed_) return Error{EBADF, "the id has been destroyed"};
  return std::move(locked);
}

verbena::Status IdCore::set_callback(Callback on_event) {
  if (!on_event) return Error{EINVAL, "an id needs a callback"};
  auto callback = std::make_shared<const Callback>(std::move(on_event));
  VERBENA_TRY_HOLD(lock());
  callbacks_.on_event.swap(callback);
  return {};
}

verbena::Status IdCore::listen(std::uint64_t service_id, RequestCallback on_request, const Comparison& comparison) {
  if (!on_request) return Error{EINVAL, "a listener needs a callback for its requests"};
  VERBENA_TRY_LET(filter, filter_of(comparison, SidrReq::kMaxPrivateData));
  const auto callback = std::make_shared<const RequestCallback>(std::move(on_request));
  VERBENA_TRY_LET(locked, lock());
  VERBENA_TRY_LET(reservation, locked.listen(handle_, listener_of(service_id, comparison), std::move(filter)));
  reservation_ = std::move(reservation);
  callbacks_.on_request = callback;
  return {};
}

verbena::Status IdCore::send_peer_to_peer(const Req& req, const Comparison& comparison) {
  VERBENA_TRY_LET(filter, filter_of(comparison, Req::kMaxPrivateData));
  VERBENA_TRY_LET(locked, lock());
  const auto listener = listener_of(req.service_id, comparison);
  VERBENA_TRY_LET(reservation, locked.send_peer_to_peer(handle_, req, listener, std::move(filter)));
  reservation_ = std::move(reservation);
  return {};
}

void IdCore::destroy() {
  Callbacks callbacks;
  cm::Reservation reservation;
  auto locked = manager_.lock();
  if (!locked) return reservation_.after_fork_in_child();
  if (!std::exchange(destroyed_, true)) {
    locked->destroy(handle_);
    std::swap(callbacks, callbacks_);
    std::swap(reservation, reservation_);
  }
  while (in_callback_ && !thread_.is_current()) locked->wait(callback_ended_, os::Instant::max());
}

void IdCore::on_queued_event(cm::LockedManager& locked, const cm::QueuedEvent& queued) {
  std::shared_ptr<IdCore> subject = shared_from_this();
  if (queued.listener != cm::Handle::none) {
    if (waiting_requests_ == kMaxWaitingRequests) return locked.machine().discard(queued.id);  // It will be repeated.
    subject = std::make_shared<IdCore>(manager_, thread_);
    subject->handle_ = queued.id;
    subject->callbacks_.on_event = callbacks_.on_event;
    locked.adopt(queued.id, *subject);
    ++waiting_requests_;
  } else {
    reservation_ = {};  // A peer-to-peer id that hears anything has stopped listening.
  }
  thread_.post([self = shared_from_this(), queued, subject] { self->run_callback(queued, subject); });
}

IdCore::Callbacks IdCore::begin_callback() {
  const cm::LockedManager locked{manager_};
  in_callback_ = !destroyed_;
  return callbacks_;
}

// `subject` is this id or, for a request, the new one.
void IdCore::run_callback(const cm::QueuedEvent& queued, const std::shared_ptr<IdCore>& subject) {
  const bool keep = succeeds([&] {
    const Callbacks callbacks = begin_callback();
    if (!callbacks.on_event) return Status{EBADF, {}};
    if (subject.get() == this) return (*callbacks.on_event)(IdRef{subject}, queued.event());
    return (*callbacks.on_request)(Id{subject}, queued.event());
  });
  if (!keep) IdRef{subject}.destroy();
  const cm::LockedManager locked{manager_};
  if (subject.get() != this) --waiting_requests_;
  in_callback_ = false;
  callback_ended_.notify_all();
}

}  // namespace verbena::ib_cm
