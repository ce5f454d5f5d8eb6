// Protection, parent, thread and XRC domains.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <memory>

#include "device/object.hpp"
#include "fabric/session.hpp"

namespace verbena::device {

// Has no effect: every queue's locks are biased (os::BiasedLock), so a thread that has one to itself pays for none.
class ThreadDomain final : public ibv_td, public Object {
 public:
  explicit ThreadDomain(Context& owner);
  Status open(const ibv_td_init_attr& attr);
};

class ProtectionDomain : public ibv_pd, public Object {
 public:
  using QueueMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

  explicit ProtectionDomain(Context& owner) : ProtectionDomain(owner, ObjectKind::protection_domain) {}
  Status open() { return {}; }

  // The number that keys and queues must share. A parent domain has that of its protection domain.
  virtual std::uint32_t number() const { return serial(); }
  // Memory for a queue that only this process sees.
  virtual Result<QueueMemory> allocate(std::size_t size, ObjectKind user) { return allocate_by_default(size, user); }
  static Result<QueueMemory> allocate_by_default(std::size_t size, ObjectKind user);

 protected:
  ProtectionDomain(Context& owner, ObjectKind kind);
};

// A protection domain together with a thread domain and the program's allocator.
class ParentDomain final : public ProtectionDomain {
 public:
  explicit ParentDomain(Context& owner) : ProtectionDomain(owner, ObjectKind::parent_domain) {}
  Status open(const ibv_parent_domain_init_attr& attr);

  std::uint32_t number() const override { return protection_->number(); }
  Result<QueueMemory> allocate(std::size_t size, ObjectKind user) override;

 private:
  Use<ProtectionDomain> protection_{*this};
  Use<ThreadDomain> thread_{*this};
  ibv_parent_domain_init_attr allocator_{};
};

// Processes share one by opening it with descriptors of the same file.
class XrcDomain final : public ibv_xrcd, public Object {
 public:
  explicit XrcDomain(Context& owner);
  Status open(const ibv_xrcd_init_attr& attr);
  void shut_down() override;

  std::uint64_t id() const { return id_; }  // The same in every process that has it open, and never 0.

 private:
  std::uint64_t id_ = 0;
  std::optional<fabric::GroupName> group_;
  os::Fd file_;  // Keeps the inode's number from going to another file.
};

}  // namespace verbena::device
