#include "device/object.hpp"

#include <array>

#include "device/context.hpp"
#include "device/live_objects.hpp"

namespace verbena::device {

void EventCounter::delivered() {
  const std::scoped_lock lock{mutex_};
  ++outstanding_;
}

void EventCounter::acknowledged(unsigned count) {
  const std::scoped_lock lock{mutex_};
  outstanding_ -= count;
  changed_.notify_all();
}

void EventCounter::wait_until_acknowledged(ObjectKind kind, const char* ack_call) {
  std::unique_lock lock{mutex_};
  const auto are_acknowledged = [this] { return outstanding_ <= 0; };
  if (outstanding_ < 0) {
    report(Error{0, "destroying the {} would never return with an adapter", name_of(kind)},
           Error{0, "{} was given {} event(s) more than the program got; acknowledge each event once", ack_call,
                 -outstanding_});
  }
  if (changed_.wait_for(lock, kLongWait, are_acknowledged)) return;
  report(Topic::wait, Error{0, "destroying the {} is waiting", name_of(kind)},
         Error{0, "{} of its events are not acknowledged; call {} for each event first", outstanding_, ack_call});
  changed_.wait(lock, are_acknowledged);
}

Object::Object(Context& owner, ObjectKind kind)
    : owner_(owner),
      device_(owner.device()),
      watcher_(device_.watcher()),
      kind_(kind),
      serial_(device_.quotas().next_serial()) {
  live_objects::add(this);
}

Object::~Object() { live_objects::remove(this); }

void Object::warn_of_adapters(const char* what, const Error& why) const {
  if (watcher_ != nullptr) watcher_->warn(Error{0, "{} will fail with an adapter", what}, why);
}

Status Object::check_unused() const {
  const std::uint32_t users = users_.load();
  if (users == 0) return {};
  return Error{EBUSY, "the {} is still used by {} other object(s); destroy those first", name_of(kind_), users};
}

const char* name_of(ObjectKind kind) {
  constexpr std::array<const char*, kObjectKinds> kNames{
      "QP",        "memory window",      "memory region", "address handle",    "SRQ",
      "CQ",        "completion channel", "parent domain", "protection domain", "thread domain",
      "XRC domain"};
  return kNames[static_cast<std::size_t>(kind)];
}

Status check_belongs(const Context& context, const Object* object, const char* role) {
  VERBENA_TRY(live_objects::check(object, role));
  if (&object->owner() != &context) return Error{EINVAL, "{} belongs to another context", role};
  return {};
}

}  // namespace verbena::device
