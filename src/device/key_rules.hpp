// The rules for keys, ranges and access rights, for every transport. Each check adds what it allows to `buffers`. The
// passing case is inline; explaining a failure is not.
#pragma once

#include "device/buffers.hpp"
#include "device/fault.hpp"
#include "device/send_request.hpp"
#include "shm/receive_ring.hpp"

namespace verbena::device {

// Who is asking: the protection domain of the QP or SRQ, and the QP.
struct KeyScope {
  const shm::KeyRecords* keys;
  std::uint32_t pd;
  std::uint32_t qp_serial;

  const shm::KeyRecord& record_of(std::uint32_t key) const { return (*keys)[shm::key_index(key)]; }
};

inline const shm::KeyRecord& region_of(const shm::KeyRecords& keys, const shm::KeyRecord& key) {
  return key.kind == shm::KeyRecord::Kind::region ? key : keys[shm::key_index(key.region)];
}

inline bool covers(const shm::KeyRecord& record, std::uint64_t address, std::uint64_t length) {
  const std::uint64_t offset = address - record.iova;
  return address >= record.iova && offset <= record.length && length <= record.length - offset;
}

[[gnu::cold, gnu::noinline]] Fault explain_lkey(const ErrorClass& kind, const KeyScope& scope, const ibv_sge& sge,
                                                std::uint32_t rights);
[[gnu::cold]] Fault explain_rkey(const KeyScope& scope, const SendRequest& request);

// The record of a key that allows the access, or null.
inline const shm::KeyRecord* find_lkey(const KeyScope& scope, const ibv_sge& sge, std::uint32_t rights) {
  const shm::KeyRecord& record = scope.record_of(sge.lkey);
  const bool allows = sge.lkey != 0 && record.lkey.load() == sge.lkey && record.pd == scope.pd &&
                      (record.access & rights) == rights && covers(record, sge.addr, sge.length);
  return allows ? &record : nullptr;
}

inline const shm::KeyRecord* find_rkey(const KeyScope& scope, std::uint32_t rkey, std::uint64_t address,
                                       std::uint64_t length, std::uint32_t right) {
  const shm::KeyRecord& record = scope.record_of(rkey);
  const bool allows = rkey != 0 && record.rkey.load() == rkey && record.pd == scope.pd &&
                      (record.access & right) != 0 && covers(record, address, length) &&
                      (record.kind != shm::KeyRecord::Kind::window_type_2 || record.qp_serial == scope.qp_serial);
  return allows ? &record : nullptr;
}

inline bool admit_lkey(const KeyScope& scope, const ibv_sge& sge, std::uint32_t rights, Buffers& buffers) {
  if (sge.length == 0) return true;
  const shm::KeyRecord* record = find_lkey(scope, sge, rights);
  if (record != nullptr) buffers.add({record->address_of(sge.addr), sge.length, sge.lkey, record});
  return record != nullptr;
}

// Checks the lkeys of a send request. Inline data needs none.
inline MaybeFault check_gather_list(const KeyScope& scope, const SendRequest& request, Buffers& buffers) {
  if (request.is_inline()) {
    const auto data = reinterpret_cast<std::uint64_t>(&request + 1);
    if (request.length != 0) buffers.add({data, static_cast<std::uint32_t>(request.length), 0, nullptr});
    return std::nullopt;
  }
  const std::uint32_t rights = request.operation->returns_data() ? IBV_ACCESS_LOCAL_WRITE : 0;
  for (const ibv_sge& sge : request.gather_list()) {
    if (!admit_lkey(scope, sge, rights, buffers)) return explain_lkey(faults::kLocalProtection, scope, sge, rights);
  }
  return std::nullopt;
}

// Checks as much of a receive request as a message of `length` bytes fills. Keys are checked before the length, as they
// are when the message arrives packet by packet.
inline MaybeFault check_scatter_list(const KeyScope& scope, const shm::ReceiveRequest& request, std::uint32_t length,
                                     Buffers& buffers) {
  std::uint32_t left = length;
  for (const ibv_sge& whole : request.scatter_list()) {
    const ibv_sge sge{whole.addr, std::min(whole.length, left), whole.lkey};
    left -= sge.length;
    if (!admit_lkey(scope, sge, IBV_ACCESS_LOCAL_WRITE, buffers)) {
      return explain_lkey(faults::kReceiveProtection, scope, sge, IBV_ACCESS_LOCAL_WRITE);
    }
  }
  if (left == 0) [[likely]]
    return std::nullopt;
  return Fault{faults::kReceiveLength,
               "the message needs {} bytes, but the receive with wr_id {}{pid} has room for {}; post a larger one",
               length, request.wr_id, length - left};
}

// Checks the target of an RDMA or atomic request. A zero-length one has none, so its rkey and address are ignored.
inline MaybeFault check_rkey(const KeyScope& scope, const SendRequest& request, Buffers& buffers) {
  if (request.length == 0) return std::nullopt;
  const SendRequest::Remote& remote = request.remote;
  const shm::KeyRecord* record =
      find_rkey(scope, remote.rkey, remote.address, request.length, request.operation->remote_right);
  if (record == nullptr) return explain_rkey(scope, request);
  buffers.add({record->address_of(remote.address), static_cast<std::uint32_t>(request.length), remote.rkey,
               &region_of(*scope.keys, *record)});
  return std::nullopt;
}

// Whether a QP may invalidate `rkey`, for its own request or its peer's.
MaybeFault check_invalidation(const ErrorClass& kind, const KeyScope& scope, std::uint32_t rkey);

// Memory that is on demand, or that the program has protected, is checked at each use. Only its owner can do that.
[[gnu::cold, gnu::noinline]] MaybeFault check_pages_of(const ErrorClass& kind, const Buffer& buffer, bool for_writing);
inline MaybeFault check_pages(const ErrorClass& kind, const Buffers& buffers, bool for_writing) {
  for (const Buffer& buffer : buffers) {
    if (buffer.record == nullptr || !buffer.record->may_fault()) [[likely]]
      continue;
    if (MaybeFault fault = check_pages_of(kind, buffer, for_writing)) return fault;
  }
  return std::nullopt;
}

// The fault of memory that is registered but that the owner's address space does not allow.
Fault unreachable_memory(const ErrorClass& kind, const Buffer& buffer, bool for_writing);

}  // namespace verbena::device
