#include "local/page_mover.hpp"

#include <sys/mman.h>

#include "base/c_boundary.hpp"
#include "local/page_moves.hpp"
#include "os/signals.hpp"

namespace verbena::local {
namespace {

// Offsets are never used again, and are so far apart that growing a mapping with mremap cannot reach the next.
constexpr std::uint64_t kSpacing = std::uint64_t{1} << 40;
// Each move may split a mapping in three, and a process can have only so many.
constexpr std::size_t kMostMoves = 1024;
constexpr std::uint64_t kMostCopiedUnasked = 128 << 20;

// A registration is brief if moving took more than a twentieth of its life. After a few of those in a row, moving
// rests long enough to take a hundredth of the program's time.
constexpr int kBriefFactor = 20, kRestFactor = 100;
constexpr unsigned kBriefOnesForgiven = 2;

}  // namespace

class PageMover::MovedPages final : public Backing {
 public:
  MovedPages(PageMover& mover, os::AddressRange from, std::uint64_t to) : origin(from), offset(to), mover_(mover) {}
  ~MovedPages() override {
    const Status back = without_exceptions([this] {
      mover_.move_back(*this);
      return Status{};
    });
    if (!back) report(Error{0, "pages stay shared after deregistration"}, back.error());
  }

  std::uint64_t file_number() const override { return 0; }

  os::AddressRange origin;
  std::uint64_t offset;
  os::Instant since = os::Clock::now();
  std::optional<os::Duration> cost;  // Of moving in, once that has succeeded.

 private:
  PageMover& mover_;
};

PageMover::PageMover(device::Device& device)
    : device_(device),
      policy_(is_under_memory_checker() ? fabric::MapPolicy::never : device.session().settings().map) {}

bool PageMover::may_move() const {
  if (policy_ != fabric::MapPolicy::automatic) return policy_ == fabric::MapPolicy::always;
  return os::Clock::now() >= resting_until_ && is_only_thread();
}

std::uint64_t PageMover::budget_of_a_registration() const {
  return policy_ == fabric::MapPolicy::always ? ~std::uint64_t{0} : kMostCopiedUnasked;
}

bool PageMover::is_movable(const os::MappedArea& area) const {
  if (area.shared || area.protection != (PROT_READ | PROT_WRITE)) return false;
  if (area.range.contains(reinterpret_cast<std::uint64_t>(__builtin_frame_address(0)))) return false;
  // What was moved back among threads is anonymous memory in all but name.
  if (area.file.inode != 0) return area.file == device_.view().file_id();
  return area.name.empty() || area.name == "[heap]" || area.name.starts_with("[anon:");
}

std::shared_ptr<Backing> PageMover::move(os::AddressRange pages, std::uint64_t& budget, std::uint64_t& offset) {
  if (by_offset_.size() >= kMostMoves || pages.size() > kSpacing / 2 ||
      next_offset_ + kSpacing > fabric::kProcessFileSize) {
    return nullptr;
  }
  const std::uint64_t to_copy =
      pages.size() <= budget ? pages.size() : touched_bytes(pages, budget).value_or(pages.size());
  if (to_copy > budget) return nullptr;
  budget -= to_copy;

  offset = std::exchange(next_offset_, next_offset_ + kSpacing);
  auto moved = std::make_shared<MovedPages>(*this, pages, offset);
  by_offset_[offset] = moved;
  const int file = device_.view().file();
  {
    const os::AllSignalsBlocked no_handlers;
    const auto no_service = device_.session().loop().pause();
    if (!move_onto_file(pages, file, offset)) return nullptr;
  }
  moved->cost = os::Clock::now() - moved->since;
  return moved;
}

std::vector<os::MappedArea> PageMover::areas_mapping(os::AddressRange offsets) const {
  // The whole address space, because mremap may have taken the pages anywhere.
  auto areas = device_.memory_map().areas({0, ~std::uint64_t{0}}).value();
  std::erase_if(areas, [&](const os::MappedArea& area) {
    return !area.shared || area.file != device_.view().file_id() || !offsets.contains(area.offset);
  });
  return areas;
}

void PageMover::move_back(const MovedPages& moved) {
  const auto start = os::Clock::now();
  const std::uint64_t offset = moved.offset;
  by_offset_.erase(offset);
  const int file = device_.view().file();
  bool is_back = true;
  for (const os::MappedArea& area : areas_mapping({offset, offset + kSpacing})) {
    if (is_only_thread()) {
      const os::AllSignalsBlocked no_handlers;
      const auto no_service = device_.session().loop().pause();
      if (move_back_alone(area, file)) continue;
    }
    is_back = move_back_among_threads(area, file) && is_back;
  }
  if (is_back) device_.view().discard(offset, kSpacing);
  if (moved.cost) note_lifetime(start - moved.since, *moved.cost + (os::Clock::now() - start));
}

void PageMover::note_lifetime(os::Duration lifetime, os::Duration cost) {
  brief_in_a_row_ = lifetime < cost * kBriefFactor ? brief_in_a_row_ + 1 : 0;
  if (brief_in_a_row_ > kBriefOnesForgiven) resting_until_ = os::Clock::now() + cost * kRestFactor;
}

std::shared_ptr<Backing> PageMover::find(std::uint64_t offset) const {
  const auto found = by_offset_.find(offset - offset % kSpacing);
  return found == by_offset_.end() ? nullptr : found->second.lock();
}

std::vector<std::shared_ptr<Backing>> PageMover::moved_from(os::AddressRange range) const {
  std::vector<std::shared_ptr<Backing>> found;
  for (const auto& [offset, weak] : by_offset_) {
    if (auto moved = weak.lock(); moved->origin.overlaps(range)) found.push_back(std::move(moved));
  }
  return found;
}

void PageMover::before_fork() const {
  if (next_offset_ == fabric::kMovedPagesOffset) return;
  copy_pages_before_fork(areas_mapping({fabric::kMovedPagesOffset, next_offset_}), device_.view().file());
}

}  // namespace verbena::local
