// What all verbs objects share: a context that owns them (see Context::make), use counts and event counts.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "base/enum_value.hpp"
#include "base/immovable.hpp"
#include "base/lock_rank.hpp"
#include "base/result.hpp"
#include "report/names.hpp"

namespace verbena::device {

class Context;
class Device;
class Watcher;

// In the order in which a closing context destroys them: an object uses only those of later kinds.
enum class ObjectKind : std::uint8_t {
  queue_pair,
  memory_window,
  memory_region,
  address_handle,
  shared_receive_queue,
  completion_queue,
  completion_channel,
  parent_domain,
  protection_domain,
  thread_domain,
  xrc_domain,
};
inline constexpr std::size_t kObjectKinds = static_cast<std::size_t>(ObjectKind::xrc_domain) + 1;

// Counts the events of an object that the program has been given and has acknowledged.
class EventCounter {
 public:
  void delivered();
  void acknowledged(unsigned count);
  // Blocks the destruction of an object of that kind. `ack_call` names the verb that the program may have forgotten.
  void wait_until_acknowledged(ObjectKind kind, const char* ack_call = "ibv_ack_async_event");

 private:
  Mutex<LockRank::event_counter> mutex_;
  ConditionVariable changed_;
  std::int64_t outstanding_ = 0;
};

class UseBase;

class Object : Immovable {
 public:
  virtual ~Object();

  Context& owner() const { return owner_; }
  Device& device() const { return device_; }
  Watcher* watcher() const { return watcher_; }
  ObjectKind kind() const { return kind_; }
  std::uint32_t serial() const { return serial_; }  // Never 0.

  // Under --check, warns that the current call works here, but not with a ConnectX or without privileges. `use`
  // is the qualifier of the message's name.
  void warn_of_adapters(const char* use, const char* what, const Error& why) const;

  // EBUSY if the program has to undo something first.
  virtual Status check_unused() const;
  // Takes the object out of service: afterwards no peer or thread uses it, and it raises no event. May block.
  virtual void shut_down() {}
  // Waits for the program to acknowledge the events it has been given.
  virtual void wait_for_acknowledgements() {}

 protected:
  Object(Context& owner, ObjectKind kind);
  // The number by which the program knows it, if it has one: a QP's number, a region's lkey or a window's rkey.
  void set_known_as(std::uint32_t number) { known_as_.store(number); }

 private:
  friend class UseBase;

  std::string description() const;

  Context& owner_;
  Device& device_;
  Watcher* watcher_;  // A copy of the device's pointer, for the data path.
  ObjectKind kind_;
  std::uint32_t serial_;
  std::atomic<std::uint32_t> known_as_{0};
  UseBase* newest_use_ = nullptr;  // Under the lock of live_objects.
};

// Keeps an object from being destroyed, on behalf of another. May be empty.
class UseBase : Immovable {
 public:
  explicit UseBase(const Object& user) : user_(user) {}
  ~UseBase() { move_to(nullptr); }

 protected:
  void move_to(Object* used);

 private:
  friend class Object;

  const Object& user_;
  Object* used_ = nullptr;
  UseBase* older_ = nullptr;
  UseBase* newer_ = nullptr;
};

template <class T>
class Use : UseBase {
 public:
  using UseBase::UseBase;

  void reset(T* object) { move_to(object_ = object); }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

using verbena::name_of;
const char* name_of(ObjectKind kind);

// EINVAL unless `object` is there and belongs to `context`. `role` is its name among the call's arguments.
Status check_belongs(const Context& context, const Object* object, const char* role);

// Fills `use` with `object`, if that passes check_belongs.
template <class T>
Status take(Use<T>& use, const Context& context, T* object, const char* role) {
  VERBENA_TRY(check_belongs(context, object, role));
  use.reset(object);
  return {};
}

}  // namespace verbena::device
