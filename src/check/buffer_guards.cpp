#include "check/buffer_guards.hpp"

#include <cstring>

#include "check/contents.hpp"
#include "device/limits.hpp"

namespace verbena::check {
namespace {

bool is_accessible(const Segment& segment, bool for_writing) {
  return segment.region->is_registered && !segment.region->is_known_unmapped(segment.range) &&
         os::fault_in(segment.range.begin, segment.range.size(), for_writing);
}

bool is_accessible(const Request& request, bool for_writing) {
  return std::ranges::all_of(request.segments,
                             [=](const Segment& segment) { return is_accessible(segment, for_writing); });
}

std::uint64_t digest_of(const Request& request) {
  std::uint64_t digest = 0;
  for (const Segment& segment : request.segments) digest = check::digest_of(segment.range, digest);
  return digest;
}

// Calls visit(segment, its part of `bytes`).
void for_each_segment(const Request& request, std::byte* bytes, auto visit) {
  for (const Segment& segment : request.segments) visit(segment, std::exchange(bytes, bytes + segment.range.size()));
}

void save(Request& request) {
  request.saved = std::make_unique_for_overwrite<std::byte[]>(request.length());
  for_each_segment(request, request.saved.get(), [](const Segment& segment, std::byte* saved) {
    std::memcpy(saved, reinterpret_cast<const void*>(segment.range.begin), segment.range.size());
  });
  // A datagram without a GRH leaves these bytes as they are.
  if (request.bounce_buffer) {
    std::memcpy(request.bounce_buffer.get(), request.saved.get(),
                std::min<std::uint64_t>(request.length(), device::kGrhSize));
  }
}

}  // namespace

void BufferGuards::arm(Request& request, Guard guard) {
  request.guard = guard;
  if (guard == Guard::digest) request.digest = digest_of(request);
  if (guard == Guard::poison || guard == Guard::snapshot) save(request);
  for (const Segment& segment : request.segments) {
    if (guard == Guard::poison) fill_with_poison(segment.range);
    index_of(guard).add(segment.range, &request);
  }
}

void BufferGuards::remove_from_index(Request& request) {
  for (const Segment& segment : request.segments) index_of(request.guard).remove(segment.range, &request);
}

// Whether no other request and no peer uses its buffers. The request itself must not be in an index.
bool BufferGuards::is_sole_user(const Request& request) const {
  return std::ranges::none_of(request.segments, [this](const Segment& segment) {
    return regions_.is_used_by_peers(segment.range) ||
           std::ranges::any_of(by_guard_, [&](const auto& index) { return index.overlaps(segment.range); });
  });
}

void BufferGuards::on_posted(Request& request) {
  for (const Segment& segment : request.segments)
    request.kind == Request::Kind::read ? disarm_all(segment.range) : disarm_destinations(segment.range);
  if (request.kind == Request::Kind::send) {
    const bool may_change = std::ranges::any_of(request.segments, [this](const Segment& segment) {
      return regions_.is_used_by_peers(segment.range) || direct_writers_.overlaps(segment.range);
    });
    return arm(request, !may_change && is_accessible(request, false) ? Guard::digest : Guard::none);
  }
  const bool lands_directly = request.kind == Request::Kind::receive && !request.bounce_buffer;
  const Guard guard = request.kind == Request::Kind::read ? Guard::poison : Guard::snapshot;
  arm(request, !lands_directly && is_sole_user(request) && is_accessible(request, true) ? guard : Guard::none);
  if (request.kind == Request::Kind::receive && !lands_directly) return;
  for (const Segment& segment : request.segments) {
    direct_writers_.add(segment.range, &request);
    if (lands_directly) disarm_all(segment.range);
  }
}

void BufferGuards::on_read_finished(Request& read) {
  forget(read);
  arm(read, is_sole_user(read) && is_accessible(read, false) ? Guard::digest : Guard::none);
}

void BufferGuards::deliver(Request& receive, std::uint32_t length) {
  if (!receive.bounce_buffer) return;
  disarm(receive);
  for_each_segment(receive, receive.bounce_buffer.get(), [&](const Segment& segment, const std::byte* landed) {
    const std::uint32_t size = std::min<std::uint64_t>(length, segment.range.size());
    const Segment filled{{segment.range.begin, segment.range.begin + size}, segment.region};
    length -= size;
    if (size == 0 || !is_accessible(filled, true)) return;
    disarm_all(filled.range);
    std::memcpy(reinterpret_cast<void*>(filled.range.begin), landed, size);
  });
}

void BufferGuards::forget(Request& request) {
  disarm(request);
  remove_from_index(request);
  for (const Segment& segment : request.segments) direct_writers_.remove(segment.range, &request);
}

void BufferGuards::disarm(Request& request) {
  if (request.guard == Guard::none) return;
  if (request.guard == Guard::poison) {
    for_each_segment(request, request.saved.get(), [](const Segment& segment, const std::byte* saved) {
      if (is_accessible(segment, true)) replace_poison(segment.range, saved);
    });
  }
  request.saved.reset();
  remove_from_index(request);
  arm(request, Guard::none);
}

void BufferGuards::disarm_destinations(os::AddressRange range) {
  for (const Guard guard : {Guard::poison, Guard::snapshot}) {
    for (Request* request : index_of(guard).find(range)) disarm(*request);
  }
}

void BufferGuards::disarm_all(os::AddressRange range) {
  disarm_destinations(range);
  for (Request* request : index_of(Guard::digest).find(range)) disarm(*request);
}

const Segment* BufferGuards::first_unmapped(const Request& request) {
  const auto unmapped = std::ranges::find_if(request.segments, [](const Segment& segment) {
    return segment.region->is_registered && segment.region->is_unmapped(segment.range);
  });
  return unmapped != request.segments.end() ? &*unmapped : nullptr;
}

std::optional<std::uint64_t> BufferGuards::find_change(const Request& request) {
  if (request.guard == Guard::none || !is_accessible(request, false)) return std::nullopt;
  if (request.guard == Guard::digest) {
    return digest_of(request) != request.digest ? std::optional{request.segments.front().range.begin} : std::nullopt;
  }
  std::optional<std::uint64_t> written;
  for_each_segment(request, request.saved.get(), [&](const Segment& segment, const std::byte* saved) {
    if (written) return;
    written = request.guard == Guard::poison ? first_without_poison(segment.range) : first_change(segment.range, saved);
  });
  return written;
}

std::vector<Request*> BufferGuards::requests_in(os::AddressRange range) const {
  std::vector<Request*> found;
  for (const auto& index : by_guard_) std::ranges::copy(index.find(range), std::back_inserter(found));
  return found;
}

}  // namespace verbena::check
