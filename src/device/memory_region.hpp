// Memory regions and memory windows.
#pragma once

#include "device/address_space.hpp"
#include "device/domains.hpp"
#include "device/transport.hpp"

namespace verbena::device {

class MemoryRegion final : public ibv_mr, public Object {
 public:
  struct Registration {
    ProtectionDomain* pd;
    std::uint64_t address;
    std::uint64_t length;
    std::uint64_t iova;
    std::uint32_t access;
  };

  explicit MemoryRegion(Context& owner);
  ~MemoryRegion() override;
  Status open(const Registration& registration);
  Status check_unused() const override;
  void shut_down() override;

  const Registration& registration() const { return registration_; }
  // Keeps the keys. If it fails, the region is as it was. Unless the address is given anew, it keeps its pages too.
  Status reregister(const Registration& registration, bool has_new_address);

 private:
  // The region's hold on its memory. `watch` is destroyed first, since it may hold a second mapping of moved pages.
  struct Pages {
    std::unique_ptr<SharedMapping> shared_mapping;
    PageWatch::Handle watch;
  };

  Result<Pages> hold_pages(const Registration& registration) const;
  void publish(const Registration& registration, Pages pages);
  void warn_of_what_adapters_refuse(const Registration& registration) const;
  void release_pages();
  void revoke();
  Status count_locked_memory(const Registration& registration);

  Registration registration_{};
  std::uint32_t key_ = 0;
  std::uint64_t locked_ = 0;  // The bytes that an adapter would have pinned.
  Use<ProtectionDomain> domain_{*this};
  Pages pages_;
};

class MemoryWindow final : public ibv_mw, public Object {
 public:
  explicit MemoryWindow(Context& owner);
  Status open(ProtectionDomain& domain, std::uint32_t type_number);
  void shut_down() override;

  std::uint32_t first_key() const { return key_; }

 private:
  std::uint32_t key_ = 0;
  Use<ProtectionDomain> domain_{*this};
};

// ibv_advise_mr: brings in pages of on-demand regions.
Status prefetch(ProtectionDomain& pd, std::uint32_t advice, std::uint32_t flags, std::span<const ibv_sge> ranges);

}  // namespace verbena::device
