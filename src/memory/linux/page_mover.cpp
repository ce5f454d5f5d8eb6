#include "memory/linux/page_mover.hpp"

#include <sys/mman.h>

#include "memory/linux/mapping_attributes.hpp"
#include "memory/linux/page_moves.hpp"
#include "memory/linux/pinned_pages.hpp"
#include "os/linux/signals.hpp"
#include "report/c_boundary.hpp"

namespace verbena::memory {
namespace {

// Offsets are never used again, and are so far apart that growing a mapping with mremap cannot reach the next.
constexpr std::uint64_t kSpacing = std::uint64_t{1} << 40;
// Each move may split a mapping in three, and a process can have only so many.
constexpr std::size_t kMostMoves = 1024;
constexpr std::uint64_t kStep = 2 << 20;

enum class Direction : bool { up, down };

// The pages may hold part of the heap, so neither the service thread nor a signal handler may run during a step.
// Between steps, packets are served.
bool in_steps(os::EventLoop& loop, os::AddressRange pages, Direction direction, auto step) {
  for (std::uint64_t done = 0; done < pages.size(); done += kStep) {
    const std::uint64_t size = std::min(kStep, pages.size() - done);
    const std::uint64_t begin = direction == Direction::up ? pages.begin + done : pages.end - done - size;
    const os::SignalsBlocked no_handlers{os::SignalsBlocked::Kind::asynchronous};
    const auto no_service = loop.pause();
    if (!step(os::AddressRange{begin, begin + size})) return false;
  }
  return true;
}

}  // namespace

class PageMover::MovedPages final : public BackingFile {
 public:
  MovedPages(PageMover& mover, std::uint64_t offset) : mover_(mover), offset_(offset) {}
  ~MovedPages() override {
    const Status back = without_exceptions([this] {
      mover_.release(offset_);
      return Status{};
    });
    if (!back) report("out-of-resources", Error{0, "pages stay shared after deregistration"}, back.error());
  }

  std::uint64_t file_number() const override { return 0; }

 private:
  PageMover& mover_;
  std::uint64_t offset_;
};

PageMover::PageMover(const device::OwnProcess& process, const os::MemoryMap& map, const PageWatch& watch)
    : view_(process.view()),
      loop_(process.session().loop()),
      map_(map),
      watch_(watch),
      is_enabled_(process.settings().map == config::MapPolicy::always && !is_under_memory_checker()) {}

bool PageMover::is_movable(const os::MappedArea& area) const {
  if (!is_enabled_ || area.shared || area.protection != (PROT_READ | PROT_WRITE)) return false;
  if (area.range.contains(reinterpret_cast<std::uint64_t>(__builtin_frame_address(0)))) return false;
  // Pages that move_back_among_threads has left on a private mapping of the process file count as anonymous.
  if (area.file.inode != 0) return area.file == view_.file_id();
  return area.name.empty() || area.name == "[heap]";
}

std::shared_ptr<BackingFile> PageMover::move(os::AddressRange pages, const os::MappedArea& area,
                                             std::uint64_t& offset) {
  if (by_offset_.size() >= kMostMoves || pages.size() > kSpacing / 2 ||
      next_offset_ + kSpacing > shm::kProcessFileSize || may_have_pinned_pages()) {
    return nullptr;
  }
  const std::optional<MappingAttributes> attributes = MappingAttributes::read(pages.begin);
  if (!attributes || !attributes->are_defaults()) return nullptr;

  offset = std::exchange(next_offset_, next_offset_ + kSpacing);
  Move& move = by_offset_[offset] = {pages, pages.begin == area.range.begin, attributes->reserves_no_swap(),
                                     watch_.advice_count()};
  std::shared_ptr<BackingFile> backing = hold(offset, move);
  const os::PageMap page_map;
  const bool is_moved = in_steps(loop_, pages, Direction::up, [&, file = view_.file(), offset](os::AddressRange part) {
    return move_onto_file(page_map, part, file, offset + (part.begin - pages.begin));
  });
  if (!is_moved) return nullptr;
  attributes->apply_to(pages);
  return backing;
}

std::shared_ptr<BackingFile> PageMover::hold(std::uint64_t offset, Move& move) {
  std::shared_ptr<MovedPages> backing = move.backing.lock();
  if (!backing) move.backing = backing = std::make_shared<MovedPages>(*this, offset);
  unused_.erase(offset);
  return backing;
}

std::vector<os::MappedArea> PageMover::areas_mapping(os::AddressRange offsets, os::AddressRange addresses) const {
  auto areas = map_.areas(addresses).value();
  std::erase_if(areas, [&](const os::MappedArea& area) {
    return !area.shared || area.file != view_.file_id() || !offsets.contains(area.offset);
  });
  return areas;
}

// If the pages are not all at their old addresses, mremap may have taken them anywhere, so search everywhere.
std::vector<os::MappedArea> PageMover::areas_of(std::uint64_t offset, const Move& move) const {
  auto areas = areas_mapping({offset, offset + kSpacing}, move.origin);
  std::uint64_t end = move.origin.begin;
  for (const os::MappedArea& area : areas) {
    if (area.range.begin == end && area.offset - offset == end - move.origin.begin) end = area.range.end;
  }
  return end == move.origin.end ? areas : areas_mapping({offset, offset + kSpacing}, os::kAllAddresses);
}

void PageMover::release(std::uint64_t released) {
  unused_.insert(released);
  if (may_have_pinned_pages()) {
    by_offset_.at(released).advice_count.reset();  // No region watches these pages from now on.
    return;
  }
  for (const std::uint64_t offset : std::exchange(unused_, {})) {
    const Move move = by_offset_.extract(offset).mapped();
    bool is_back = true;
    for (const os::MappedArea& area : areas_of(offset, move)) is_back = move_back(area, move) && is_back;
    if (is_back) view_.discard(offset, kSpacing);
  }
}

bool PageMover::move_back(const os::MappedArea& area, const Move& move) {
  const bool may_have_attributes =
      !move.advice_count || move.advice_count != watch_.advice_count() || os::is_locked(area.range.begin);
  const MappingAttributes attributes =
      (may_have_attributes ? MappingAttributes::read(area.range.begin) : std::nullopt).value_or(MappingAttributes{});

  // Starting beside the rest of the old mapping lets the kernel merge the two again.
  MovedArea rest{area.range, area.protection, view_.file(), area.offset};
  const Direction direction = move.began_its_area ? Direction::down : Direction::up;
  const auto step = [&, flags = move.reserved_no_swap ? MAP_NORESERVE : 0](os::AddressRange part) {
    if (!move_back_alone(rest.part(part), flags)) return false;
    rest = rest.part(direction == Direction::up ? os::AddressRange{part.end, rest.range.end}
                                                : os::AddressRange{rest.range.begin, part.begin});
    return true;
  };
  const bool is_back =
      (is_only_thread() && in_steps(loop_, area.range, direction, step)) || move_back_among_threads(rest);
  attributes.apply_to(area.range);
  return is_back;
}

std::shared_ptr<BackingFile> PageMover::find(std::uint64_t offset) {
  const auto found = by_offset_.find(offset - offset % kSpacing);
  return found == by_offset_.end() ? nullptr : hold(found->first, found->second);
}

std::vector<std::shared_ptr<BackingFile>> PageMover::moved_from(os::AddressRange range) {
  std::vector<std::shared_ptr<BackingFile>> found;
  found.reserve(by_offset_.size());  // A backing that was destroyed in the loop would change `by_offset_`.
  for (auto& [offset, move] : by_offset_) {
    if (move.origin.overlaps(range)) found.push_back(hold(offset, move));
  }
  return found;
}

void PageMover::before_fork() const {
  if (next_offset_ == shm::kMovedPagesOffset) return;
  std::vector<MovedArea> moved;
  for (const os::MappedArea& area : areas_mapping({shm::kMovedPagesOffset, next_offset_}, os::kAllAddresses))
    moved.push_back({area.range, area.protection, view_.file(), area.offset});
  copy_pages_before_fork(moved);
}

}  // namespace verbena::memory
