// The public InfiniBand CM, on the manager. Here an Error becomes a public Status.
#include <verbena/ib_cm.hpp>

#include "cm/callback_thread.hpp"
#include "cm/manager.hpp"
#include "report/c_boundary.hpp"

namespace verbena::ib_cm {

// What Id and IdRef point to. It carries the id's events over to the callback thread. The manager's lock guards it.
class IdCore final : cm::Consumer, public std::enable_shared_from_this<IdCore> {
 public:
  IdCore(cm::Manager& manager, cm::CallbackThread& thread) : manager_(manager), thread_(thread) {}

  static verbena::Result<std::shared_ptr<IdCore>> create(ibv_context* context, Callback on_event) {
    if (!on_event) return Error{EINVAL, "an id needs a callback"};
    VERBENA_TRY_LET(manager, cm::Manager::of(context));
    VERBENA_TRY_LET(thread, cm::CallbackThread::get());
    auto core = std::make_shared<IdCore>(*manager, *thread);
    core->callbacks_.on_event = std::make_shared<Callback>(std::move(on_event));
    core->handle_ = cm::LockedManager{*manager}.create(*core);
    return core;
  }

  cm::Handle handle() const { return handle_; }

  verbena::Result<cm::LockedManager> lock() {
    VERBENA_TRY_LET(locked, manager_.lock());
    if (destroyed_) return Error{EBADF, "the id has been destroyed"};
    return std::move(locked);
  }

  verbena::Status set_callback(Callback on_event) {
    if (!on_event) return Error{EINVAL, "an id needs a callback"};
    auto callback = std::make_shared<const Callback>(std::move(on_event));
    VERBENA_TRY_HOLD(lock());
    callbacks_.on_event.swap(callback);
    return {};
  }

  verbena::Status listen(std::uint64_t service_id, RequestCallback on_request, const Comparison& comparison) {
    if (!on_request) return Error{EINVAL, "a listener needs a callback for its requests"};
    VERBENA_TRY_LET(filter, filter_of(comparison, SidrReq::kMaxPrivateData));
    const auto callback = std::make_shared<const RequestCallback>(std::move(on_request));
    VERBENA_TRY_LET(locked, lock());
    VERBENA_TRY_SET(service_, locked.listen(handle_, listener_of(service_id, comparison), std::move(filter)));
    callbacks_.on_request = callback;
    return {};
  }

  verbena::Status send_peer_to_peer(const Req& req, const Comparison& comparison) {
    VERBENA_TRY_LET(filter, filter_of(comparison, Req::kMaxPrivateData));
    VERBENA_TRY_LET(locked, lock());
    const auto listener = listener_of(req.service_id, comparison);
    VERBENA_TRY_SET(service_, locked.send_peer_to_peer(handle_, req, listener, std::move(filter)));
    return {};
  }

  void destroy() {
    Callbacks callbacks;  // These two are freed after the lock.
    cm::Reservation service;
    auto locked = manager_.lock();
    if (!locked) return service_.after_fork_in_child();
    if (!std::exchange(destroyed_, true)) {
      locked->destroy(handle_);
      std::swap(callbacks, callbacks_);
      std::swap(service, service_);
    }
    while (in_callback_ && !thread_.is_current()) locked->wait(callback_ended_, os::Instant::max());
  }

 private:
  static constexpr std::size_t kMaxWaitingRequests = 16384;

  // Shared, so that a running callback outlives its replacement. They hold the program's objects, whose destructors
  // may call back in, so they are never freed under the lock.
  struct Callbacks {
    std::shared_ptr<const Callback> on_event;
    std::shared_ptr<const RequestCallback> on_request;
  };

  static verbena::Result<cm::Machine::Filter> filter_of(const Comparison& comparison, std::size_t field_size) {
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

  static fabric::ManagementPort::Listener listener_of(std::uint64_t service_id, const Comparison& comparison) {
    return {service_id, comparison.bytes, static_cast<std::uint32_t>(comparison.offset)};
  }

  void on_queued_event(cm::LockedManager& locked, const cm::QueuedEvent& queued) override {
    std::shared_ptr<IdCore> subject = shared_from_this();
    if (queued.listener != cm::Handle::none) {
      if (waiting_requests_ == kMaxWaitingRequests) return locked.machine().discard(queued.id);  // It will be repeated.
      subject = std::make_shared<IdCore>(manager_, thread_);
      subject->handle_ = queued.id;
      subject->callbacks_.on_event = callbacks_.on_event;
      locked.adopt(queued.id, *subject);
      ++waiting_requests_;
    } else {
      service_ = {};  // A peer-to-peer id stops listening with its first event.
    }
    thread_.post([self = shared_from_this(), queued, subject] { self->run_callback(queued, subject); });
  }

  // `subject` is this id or, for a request, the new one. It is destroyed if the callback fails or throws.
  void run_callback(const cm::QueuedEvent& queued, const std::shared_ptr<IdCore>& subject) {
    if (!call_back(queued, subject)) IdRef{subject}.destroy();
    const cm::LockedManager locked{manager_};
    if (subject.get() != this) --waiting_requests_;
    in_callback_ = false;
    callback_ended_.notify_all();
  }

  bool call_back(const cm::QueuedEvent& queued, const std::shared_ptr<IdCore>& subject) try {
    const Callbacks callbacks = begin_callback();
    if (!callbacks.on_event) return false;
    if (subject.get() == this) return static_cast<bool>((*callbacks.on_event)(IdRef{subject}, queued.event()));
    return static_cast<bool>((*callbacks.on_request)(Id{subject}, queued.event()));
  } catch (...) {
    return false;
  }

  Callbacks begin_callback() {
    const cm::LockedManager locked{manager_};
    in_callback_ = !destroyed_;
    return callbacks_;
  }

  cm::Manager& manager_;
  cm::CallbackThread& thread_;
  cm::Handle handle_ = cm::Handle::none;
  Callbacks callbacks_;
  cm::Reservation service_;
  bool destroyed_ = false;
  std::size_t waiting_requests_ = 0;  // Posted to the callback thread, and not yet handled.
  bool in_callback_ = false;
  ConditionVariable callback_ended_;
};

namespace {

Status to_public(const Error& error) { return {error.code(), error.text()}; }
Status to_public(const verbena::Status& status) { return status ? Status{} : to_public(status.error()); }

template <class T>
Result<T> to_public(const verbena::Result<T>& result) {
  return result ? Result<T>{*result} : Result<T>{to_public(result.error())};
}

template <class Body>
auto with_core(const std::shared_ptr<IdCore>& core, Body&& body) {
  return to_public(without_exceptions([&]() -> decltype(body(*core)) {
    if (!core) return Error{EBADF, "the id is empty: it was never created, or has been moved from"};
    return body(*core);
  }));
}

template <class Body>
auto with_machine(const std::shared_ptr<IdCore>& core, Body&& body) {
  using Outcome = std::invoke_result_t<Body, cm::Machine&, cm::Handle>;
  return with_core(core, [&](IdCore& id) -> Outcome {
    VERBENA_TRY_LET(locked, id.lock());
    return body(locked.machine(), id.handle());
  });
}

}  // namespace

Result<Id> Id::create(ibv_context* context, Callback on_event) {
  auto core = without_exceptions([&] { return IdCore::create(context, std::move(on_event)); });
  if (!core) return to_public(core.error());
  return Id{std::move(*core)};
}

Status IdRef::set_callback(Callback on_event) const {
  return with_core(core_, [&](IdCore& id) { return id.set_callback(std::move(on_event)); });
}

Status IdRef::listen(std::uint64_t service_id, RequestCallback on_request, const Comparison& comparison) const {
  return with_core(core_, [&](IdCore& id) { return id.listen(service_id, std::move(on_request), comparison); });
}

Status IdRef::send(const Message& message) const {
  return with_machine(core_, [&](cm::Machine& cm, cm::Handle id) { return cm.send(id, message, os::Clock::now()); });
}

Status IdRef::send_peer_to_peer(const Req& req, const Comparison& comparison) const {
  return with_core(core_, [&](IdCore& id) { return id.send_peer_to_peer(req, comparison); });
}

Result<QpAttributes> IdRef::qp_attributes(ibv_qp_state state) const {
  return with_machine(core_, [&](cm::Machine& cm, cm::Handle id) { return cm.qp_attributes(id, state); });
}

Result<QpAttributes> IdRef::alternate_path_attributes() const {
  return with_machine(core_, [](cm::Machine& cm, cm::Handle id) { return cm.alternate_path_attributes(id); });
}

Result<ibv_ah_attr> IdRef::address_vector(const Path& path) const {
  return with_machine(core_, [&](cm::Machine& cm, cm::Handle) { return cm::address_vector(path, cm.adapter()); });
}

Status IdRef::establish() const {
  return with_machine(core_, [](cm::Machine& cm, cm::Handle id) { return cm.establish(id); });
}

Status IdRef::migrate() const {
  return with_machine(core_, [](cm::Machine& cm, cm::Handle id) { return cm.migrate(id); });
}

State IdRef::state() const {
  const auto state =
      with_machine(core_, [](cm::Machine& cm, cm::Handle id) { return verbena::Result<State>{cm.state(id)}; });
  return state ? *state : State::idle;
}

void IdRef::destroy() const noexcept {
  // A copy, because the callbacks that are freed may own this IdRef.
  if (const std::shared_ptr<IdCore> core = core_) {
    const verbena::Status destroyed = without_exceptions([&]() -> verbena::Status {
      core->destroy();
      return {};
    });
    if (!destroyed) report_refusal("ib_cm::Id::destroy", destroyed.error());
  }
}

}  // namespace verbena::ib_cm
