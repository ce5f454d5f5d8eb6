#include "device/context.hpp"

#include "device/live_objects.hpp"

namespace verbena::device {

Result<std::unique_ptr<Context>> Context::open(Device& device, std::uint32_t adapter) {
  if (device.port().outages().is_removed(adapter))
    return Error{ENODEV, "`verbena fault` has removed device {}", adapter};
  VERBENA_TRY_LET(notifier, os::Notifier::create_for_program());
  // There is no kernel to command, but programs duplicate this descriptor and change its flags.
  VERBENA_TRY_LET(command_file, os::open_placeholder());
  std::unique_ptr<Context> context{new Context{device, adapter, std::move(notifier), std::move(command_file)}};
  live_objects::add(context.get());
  return context;
}

Context::Context(Device& device, std::uint32_t adapter, os::Notifier notifier, os::Fd command_file)
    : verbs_context{},
      device_(device),
      adapter_(adapter),
      events_(std::move(notifier), device.process().notifier_client()),
      command_file_(std::move(command_file)) {
  sz = sizeof(verbs_context);
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.cmd_fd = command_file_.get();
  context.async_fd = events_.notifier().fd();
  context.num_comp_vectors = static_cast<int>(device.limits().num_comp_vectors);
  device_.port().add_listener(events_, adapter);
}

Context::~Context() {
  live_objects::remove(this);
  if (Watcher* watcher = device_.watcher()) watcher->on_closing(*this);
  device_.port().remove_listener(events_);
  while (!objects_.empty()) {
    Object& object = *objects_.begin()->second;
    object.shut_down();
    release(object);
  }
}

Status Context::check_present() const {
  if (!device_.port().outages().is_removed(adapter_)) return {};
  return Error{EIO, "`verbena fault` has removed the device; destroy its objects and close it"};
}

Status Context::adopt(std::unique_ptr<Object> object) {
  const std::scoped_lock lock{mutex_};
  const auto entry = objects_.try_emplace({object->kind(), object->serial()}, std::move(object)).first;
  const Status counted = device_.quotas().count(entry->first.first);
  if (!counted) objects_.erase(entry);
  return counted;
}

void Context::release(Object& object) {
  if (Watcher* watcher = object.watcher()) watcher->on_destroyed(object);
  const ObjectKind kind = object.kind();
  std::unique_lock lock{mutex_};
  auto entry = objects_.extract({kind, object.serial()});
  lock.unlock();
  entry.mapped().reset();
  device_.quotas().uncount(kind);
}

Status Context::destroy(Object& object) {
  if (device_.is_inherited()) return {};
  VERBENA_TRY(object.check_unused());
  object.shut_down();
  object.wait_for_acknowledgements();
  release(object);
  return {};
}

}  // namespace verbena::device
