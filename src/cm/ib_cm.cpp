#include <verbena/ib_cm.hpp>

#include "cm/id_core.hpp"
#include "report/c_boundary.hpp"

// The boundary of the public interface, where an Error becomes a Status.
namespace verbena::ib_cm {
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
  // The callbacks that go may own this very object.
  if (const std::shared_ptr<IdCore> core = core_) {
    const verbena::Status destroyed = without_exceptions([&]() -> verbena::Status {
      core->destroy();
      return {};
    });
    if (!destroyed) report_refusal("destroying a CM id", destroyed.error());
  }
}

}  // namespace verbena::ib_cm
