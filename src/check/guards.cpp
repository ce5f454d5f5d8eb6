#include "check/guards.hpp"

#include <cstring>

#include "check/contents.hpp"
#include "device/limits.hpp"

namespace verbena::check {
namespace {

bool is_accessible(const Piece& piece, bool for_writing) {
  return piece.region->is_registered && !piece.region->is_seen_unmapped(piece.range) &&
         os::fault_in(piece.range.begin, piece.range.size(), for_writing);
}

bool is_accessible(const Request& request, bool for_writing) {
  return std::ranges::all_of(request.pieces, [=](const Piece& piece) { return is_accessible(piece, for_writing); });
}

std::uint64_t digest_of(const Request& request) {
  std::uint64_t digest = 0;
  for (const Piece& piece : request.pieces) digest = check::digest_of(piece.range, digest);
  return digest;
}

// Calls visit(piece, its part of `bytes`).
void with_parts(const Request& request, std::byte* bytes, auto visit) {
  for (const Piece& piece : request.pieces) visit(piece, std::exchange(bytes, bytes + piece.range.size()));
}

void save(Request& request) {
  request.saved = std::make_unique_for_overwrite<std::byte[]>(request.length());
  with_parts(request, request.saved.get(), [](const Piece& piece, std::byte* saved) {
    std::memcpy(saved, reinterpret_cast<const void*>(piece.range.begin), piece.range.size());
  });
  // A datagram without a GRH leaves these bytes as they are.
  if (request.shadow) {
    std::memcpy(request.shadow.get(), request.saved.get(), std::min<std::uint64_t>(request.length(), device::kGrhSize));
  }
}

}  // namespace

void Guards::file(Request& request, Guard guard) {
  request.guard = guard;
  if (guard == Guard::digest) request.digest = digest_of(request);
  if (guard == Guard::poison || guard == Guard::snapshot) save(request);
  for (const Piece& piece : request.pieces) {
    if (guard == Guard::poison) fill_with_poison(piece.range);
    index_of(guard).add(piece.range, &request);
  }
}

void Guards::unfile(Request& request) {
  for (const Piece& piece : request.pieces) index_of(request.guard).remove(piece.range, &request);
}

// The request is not filed.
bool Guards::is_alone(const Request& request) const {
  return std::ranges::none_of(request.pieces, [this](const Piece& piece) {
    return regions_.is_used_by_peers(piece.range) ||
           std::ranges::any_of(by_guard_, [&](const auto& index) { return index.overlaps(piece.range); });
  });
}

void Guards::on_posted(Request& request) {
  for (const Piece& piece : request.pieces)
    request.kind == Request::Kind::read ? lift_all(piece.range) : lift_from_destinations(piece.range);
  if (request.kind == Request::Kind::send) {
    const bool may_change = std::ranges::any_of(request.pieces, [this](const Piece& piece) {
      return regions_.is_used_by_peers(piece.range) || direct_writers_.overlaps(piece.range);
    });
    return file(request, !may_change && is_accessible(request, false) ? Guard::digest : Guard::none);
  }
  const bool lands_directly = request.kind == Request::Kind::receive && !request.shadow;
  const Guard guard = request.kind == Request::Kind::read ? Guard::poison : Guard::snapshot;
  file(request, !lands_directly && is_alone(request) && is_accessible(request, true) ? guard : Guard::none);
  if (request.kind == Request::Kind::receive && !lands_directly) return;
  for (const Piece& piece : request.pieces) {
    direct_writers_.add(piece.range, &request);
    if (lands_directly) lift_all(piece.range);
  }
}

void Guards::on_read_finished(Request& read) {
  forget(read);
  file(read, is_alone(read) && is_accessible(read, false) ? Guard::digest : Guard::none);
}

void Guards::deliver(Request& receive, std::uint32_t length) {
  if (!receive.shadow) return;
  lift(receive);
  with_parts(receive, receive.shadow.get(), [&](const Piece& piece, const std::byte* landed) {
    const std::uint32_t size = std::min<std::uint64_t>(length, piece.range.size());
    const Piece filled{{piece.range.begin, piece.range.begin + size}, piece.region};
    length -= size;
    if (size == 0 || !is_accessible(filled, true)) return;
    lift_all(filled.range);
    std::memcpy(reinterpret_cast<void*>(filled.range.begin), landed, size);
  });
}

void Guards::forget(Request& request) {
  lift(request);
  unfile(request);
  for (const Piece& piece : request.pieces) direct_writers_.remove(piece.range, &request);
}

void Guards::lift(Request& request) {
  if (request.guard == Guard::none) return;
  if (request.guard == Guard::poison) {
    with_parts(request, request.saved.get(), [](const Piece& piece, const std::byte* saved) {
      if (is_accessible(piece, true)) replace_poison(piece.range, saved);
    });
  }
  request.saved.reset();
  unfile(request);
  file(request, Guard::none);
}

void Guards::lift_from_destinations(os::AddressRange range) {
  for (const Guard guard : {Guard::poison, Guard::snapshot}) {
    for (Request* request : index_of(guard).find(range)) lift(*request);
  }
}

void Guards::lift_all(os::AddressRange range) {
  lift_from_destinations(range);
  for (Request* request : index_of(Guard::digest).find(range)) lift(*request);
}

const Piece* Guards::lost_piece(const Request& request) {
  const auto lost = std::ranges::find_if(request.pieces, [](const Piece& piece) {
    return piece.region->is_registered && piece.region->has_lost(piece.range);
  });
  return lost != request.pieces.end() ? &*lost : nullptr;
}

std::optional<std::uint64_t> Guards::find_change(const Request& request) {
  if (request.guard == Guard::none || !is_accessible(request, false)) return std::nullopt;
  if (request.guard == Guard::digest) {
    return digest_of(request) != request.digest ? std::optional{request.pieces.front().range.begin} : std::nullopt;
  }
  std::optional<std::uint64_t> written;
  with_parts(request, request.saved.get(), [&](const Piece& piece, const std::byte* saved) {
    if (written) return;
    written = request.guard == Guard::poison ? first_without_poison(piece.range) : first_change(piece.range, saved);
  });
  return written;
}

std::vector<Request*> Guards::requests_in(os::AddressRange range) const {
  std::vector<Request*> found;
  for (const auto& index : by_guard_) std::ranges::copy(index.find(range), std::back_inserter(found));
  return found;
}

}  // namespace verbena::check
