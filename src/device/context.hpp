// A device context (ibv_open_device). It owns the objects made through it, and destroys those left when it closes.
#pragma once

#include <map>
#include <memory>

#include "base/lock_rank.hpp"
#include "device/async_events.hpp"
#include "device/device.hpp"
#include "device/object.hpp"
#include "report/c_boundary.hpp"

namespace verbena::device {

class Context : public verbs_context {
 public:
  static Result<std::unique_ptr<Context>> open(Device& device, std::uint32_t adapter);
  ~Context();

  static Context& of(ibv_context* handle) {
    return static_cast<Context&>(
        *reinterpret_cast<verbs_context*>(reinterpret_cast<std::byte*>(handle) - offsetof(verbs_context, context)));
  }
  ibv_context* handle() { return &context; }
  Device& device() const { return device_; }
  // The device's index in ibv_get_device_list. The listed devices differ only in name, GUID and outages.
  std::uint32_t adapter() const { return adapter_; }
  Status check_present() const;
  AsyncEvents& events() { return events_; }

  // Makes a `T{*this}` and sets it up with T::open(arguments...). If that fails, it must have left nothing behind that
  // the destructor does not undo.
  template <class T, class... Arguments>
  Result<T*> make(Arguments&&... arguments) {
    VERBENA_TRY(device_.check_usable());
    VERBENA_TRY(check_present());
    auto made = std::make_unique<T>(*this);
    T* object = made.get();
    VERBENA_TRY(adopt(std::move(made)));
    const Status opened = without_exceptions([&] { return object->open(std::forward<Arguments>(arguments)...); });
    if (opened && object->watcher() != nullptr) object->watcher()->on_made(*object);
    if (opened) return object;
    release(*object);
    return opened.error();
  }

  // Succeeds without doing anything in a forked child, where the object is the parent's.
  Status destroy(Object& object);

 private:
  Context(Device& device, std::uint32_t adapter, os::Notifier notifier, os::Fd command_file);
  Status adopt(std::unique_ptr<Object> object);
  void release(Object& object);

  Device& device_;
  std::uint32_t adapter_;
  AsyncEvents events_;
  os::Fd command_file_;
  Mutex<LockRank::context_objects> mutex_;
  std::map<std::pair<ObjectKind, std::uint32_t>, std::unique_ptr<Object>> objects_;
};

}  // namespace verbena::device
