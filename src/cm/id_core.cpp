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
  core->handle_ = cm::Access{*manager}.create(*core);
  return core;
}

verbena::Result<cm::Access> IdCore::access() {
  VERBENA_TRY_LET(access, manager_.access());
  if (destroyed_) return Error{EBADF, "the id has been destroyed"};
  return std::move(access);
}

verbena::Status IdCore::set_callback(Callback on_event) {
  if (!on_event) return Error{EINVAL, "an id needs a callback"};
  auto callback = std::make_shared<const Callback>(std::move(on_event));
  VERBENA_TRY_HOLD(access());
  callbacks_.on_event.swap(callback);
  return {};
}

verbena::Status IdCore::listen(std::uint64_t service_id, RequestCallback on_request, const Comparison& comparison) {
  if (!on_request) return Error{EINVAL, "a listener needs a callback for its requests"};
  VERBENA_TRY_LET(filter, filter_of(comparison, SidrReq::kMaxPrivateData));
  const auto callback = std::make_shared<const RequestCallback>(std::move(on_request));
  VERBENA_TRY_LET(locked, access());
  VERBENA_TRY_LET(lease, locked.listen(handle_, listener_of(service_id, comparison), std::move(filter)));
  lease_ = std::move(lease);
  callbacks_.on_request = callback;
  return {};
}

verbena::Status IdCore::send_peer_to_peer(const Req& req, const Comparison& comparison) {
  VERBENA_TRY_LET(filter, filter_of(comparison, Req::kMaxPrivateData));
  VERBENA_TRY_LET(locked, access());
  const auto listener = listener_of(req.service_id, comparison);
  VERBENA_TRY_LET(lease, locked.send_peer_to_peer(handle_, req, listener, std::move(filter)));
  lease_ = std::move(lease);
  return {};
}

void IdCore::destroy() {
  Callbacks callbacks;
  cm::Lease lease;
  auto locked = manager_.access();
  if (!locked) return lease_.forget();
  if (!std::exchange(destroyed_, true)) {
    locked->destroy(handle_);
    std::swap(callbacks, callbacks_);
    std::swap(lease, lease_);
  }
  while (in_callback_ && !thread_.is_current()) locked->wait(callback_ended_, os::Instant::max());
}

void IdCore::on_notice(cm::Access& access, const cm::Notice& notice) {
  std::shared_ptr<IdCore> subject = shared_from_this();
  if (notice.listener != cm::Handle::none) {
    if (waiting_requests_ == kMaxWaitingRequests) return access.machine().discard(notice.id);  // It will be repeated.
    subject = std::make_shared<IdCore>(manager_, thread_);
    subject->handle_ = notice.id;
    subject->callbacks_.on_event = callbacks_.on_event;
    access.adopt(notice.id, *subject);
    ++waiting_requests_;
  } else {
    lease_ = {};  // A peer-to-peer id that hears anything has stopped listening.
  }
  thread_.post([self = shared_from_this(), notice, subject] { self->run_callback(notice, subject); });
}

IdCore::Callbacks IdCore::begin_callback() {
  const cm::Access locked{manager_};
  in_callback_ = !destroyed_;
  return callbacks_;
}

// `subject` is this id or, for a request, the new one.
void IdCore::run_callback(const cm::Notice& notice, const std::shared_ptr<IdCore>& subject) {
  const bool keep = succeeds([&] {
    const Callbacks callbacks = begin_callback();
    if (!callbacks.on_event) return Status{EBADF, {}};
    if (subject.get() == this) return (*callbacks.on_event)(IdRef{subject}, notice.event());
    return (*callbacks.on_request)(Id{subject}, notice.event());
  });
  if (!keep) IdRef{subject}.destroy();
  const cm::Access locked{manager_};
  if (subject.get() != this) --waiting_requests_;
  in_callback_ = false;
  callback_ended_.notify_all();
}

}  // namespace verbena::ib_cm
