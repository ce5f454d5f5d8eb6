#include "device/object.hpp"

#include <array>
#include <set>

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
    report(MessageName{"would-hang"}.with(ack_call),
           Error{0, "destroying the {} would never return with an adapter", name_of(kind)},
           Error{0, "{} was given {} event(s) more than the program got; acknowledge each event once", ack_call,
                 -outstanding_});
  }
  if (changed_.wait_for(lock, kLongWait, are_acknowledged)) return;
  report("unacknowledged-events", Error{0, "destroying the {} is waiting", name_of(kind)},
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

void Object::warn_of_adapters(const char* use, const char* what, const Error& why) const {
  if (watcher_ != nullptr)
    watcher_->warn(MessageName{"not-portable"}.with(use), Error{0, "{} will fail with an adapter", what}, why);
}

Status Object::check_unused() const {
  constexpr std::size_t kMostNamed = 2;
  std::set<const Object*> users;  // A QP may use one CQ twice.
  std::string names;
  const std::scoped_lock lock{live_objects::mutex()};
  for (const UseBase* use = newest_use_; use != nullptr; use = use->older_) {
    if (!users.insert(&use->user_).second || users.size() > kMostNamed) continue;
    names += (names.empty() ? "" : " and ") + use->user_.description();
  }
  if (users.empty()) return {};
  if (users.size() <= kMostNamed) {
    return Error{EBUSY, "the {} is still used by {}; destroy {} first", name_of(kind_), std::string_view{names},
                 users.size() == 1 ? "that" : "those"};
  }
  return Error{EBUSY, "the {} is still used by {}, and by {} more; destroy those first", name_of(kind_),
               std::string_view{names}, users.size() - kMostNamed};
}

std::string Object::description() const {
  const std::uint32_t number = known_as_.load();
  switch (kind_) {
    case ObjectKind::queue_pair: return Error{0, "QP {x}", number}.text();
    case ObjectKind::memory_region: return Error{0, "the region with lkey {x}", number}.text();
    case ObjectKind::memory_window: return Error{0, "the window made with rkey {x}", number}.text();
    default: return Error{0, "the {} with handle {}", name_of(kind_), serial_}.text();
  }
}

void UseBase::move_to(Object* used) {
  if (used == used_) return;
  const std::scoped_lock lock{live_objects::mutex()};
  if (used_ != nullptr) (newer_ != nullptr ? newer_->older_ : used_->newest_use_) = older_;
  if (older_ != nullptr) older_->newer_ = newer_;
  used_ = used;
  newer_ = nullptr;
  older_ = used != nullptr ? std::exchange(used->newest_use_, this) : nullptr;
  if (older_ != nullptr) older_->newer_ = this;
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
