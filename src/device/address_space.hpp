// The program's memory, as the device sees it. An adapter pins registered pages. Here the program can unmap or protect
// them, so each use of a region that it has changed first asks where the pages are now.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>

#include "device/key_rules.hpp"
#include "os/memory_map.hpp"

namespace verbena::device {

// Memory that a request needs and that is out of reach for good.
struct Loss {
  Buffer buffer;
  os::Unmapping cause;
};

Fault explain_loss(const ErrorClass& kind, const Loss& loss);

// Follows the program's memory calls, and marks the key records of the regions that they touch. Thread-safe.
class PageWatch {
 public:
  class Region {};
  struct Unwatch {
    PageWatch* watch;
    void operator()(Region* region) const { watch->remove(*region); }
  };
  using Handle = std::unique_ptr<Region, Unwatch>;

  virtual ~PageWatch() = default;

  // Once started it must never be destroyed: even after stop(), another thread may be in the middle of a call to it.
  virtual void start() = 0;
  virtual void stop() = 0;

  // `protection` is what the region's rights need, and `areas` map its pages.
  virtual Handle add(os::AddressRange pages, int protection, std::span<const os::MappedArea> areas) = 0;
  virtual void publish_in(shm::KeyRecord& record, Region& region) = 0;  // Keeps its `page_changes` up to date.
  virtual void remove(Region& region) = 0;

  // The next two are called only for regions with unmapped pages.
  virtual std::optional<Loss> redirect(Buffers& buffers) = 0;
  virtual bool is_unmapped(const shm::KeyRecord& region, os::AddressRange part) = 0;
};

// Thread-safe.
class AddressSpace {
 public:
  explicit AddressSpace(os::FileId process_file) : process_file_(process_file) {}

  os::MemoryMap& map() { return map_; }
  os::FileId process_file() const { return process_file_; }
  PageWatch* watch() const { return watch_.get(); }  // Null on a system that has none.
  void set_watch(std::unique_ptr<PageWatch> watch) { watch_ = std::move(watch); }

  // Call it before this process uses buffers: it replaces them by the places where their pages are now.
  std::optional<Loss> redirect(Buffers& buffers) const {
    const auto needs_it = [](const Buffer& buffer) {
      return buffer.record != nullptr && buffer.record->has_unmapped_pages();
    };
    if (std::ranges::none_of(buffers, needs_it)) [[likely]]
      return std::nullopt;
    return watch_->redirect(buffers);
  }
  MaybeFault redirect(const ErrorClass& kind, Buffers& buffers) const {
    if (const std::optional<Loss> loss = redirect(buffers)) [[unlikely]]
      return explain_loss(kind, *loss);
    return std::nullopt;
  }
  // Like redirect, and checks that the pages allow the access.
  MaybeFault prepare_access(const ErrorClass& kind, Buffers& buffers, bool for_writing) const {
    const auto is_ready = [](const Buffer& buffer) {
      return buffer.record == nullptr || buffer.record->needs_no_page_check();
    };
    if (std::ranges::all_of(buffers, is_ready)) [[likely]]
      return std::nullopt;
    if (MaybeFault fault = redirect(kind, buffers)) return fault;
    return check_pages(kind, buffers, for_writing);
  }
  // Whether the program has unmapped any of this part of the region.
  bool is_unmapped(const shm::KeyRecord& region, os::AddressRange part) const {
    return region.has_unmapped_pages() && watch_->is_unmapped(region, part);
  }

 private:
  os::MemoryMap map_;
  os::FileId process_file_;
  std::unique_ptr<PageWatch> watch_;
};

}  // namespace verbena::device
