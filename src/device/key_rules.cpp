#include "device/key_rules.hpp"

#include "os/memory_map.hpp"
#include "report/names.hpp"

namespace verbena::device {
namespace {

// `use` begins the message, as "it writes" does.
Fault explain_range(const ErrorClass& kind, const char* use, const char* key_name, const ibv_sge& asked,
                    const shm::KeyRecord& record) {
  const auto missed = [&](const char* rule, std::uint64_t number) {
    return Fault{kind, rule, use, asked.length, asked.addr, key_name, asked.lkey, number};
  };
  const std::uint64_t offset = asked.addr - record.iova;
  if (asked.addr >= record.iova && offset <= record.length) {
    return missed("{} {} bytes at {x}, but {} {x}{pid} ends {} bytes earlier", offset + asked.length - record.length);
  }
  const auto low_half = static_cast<std::uint32_t>(asked.addr);
  if (asked.addr < record.iova && static_cast<std::uint32_t>(offset) < record.length &&
      (asked.addr == low_half || asked.addr == static_cast<std::uint64_t>(static_cast<std::int32_t>(low_half)))) {
    return missed("{} {} bytes at {x}, but {} {x}{pid} begins at {x}; the address has been cut to 32 bits",
                  record.iova);
  }
  if (covers(record, __builtin_bswap64(asked.addr), 0)) {
    return missed("{} {} bytes at {x}, but {} {x}{pid} begins at {x}; the address is byte-swapped", record.iova);
  }
  return asked.addr < record.iova
             ? missed("{} {} bytes at {x}, but {} {x}{pid} begins at {x}", record.iova)
             : missed("{} {} bytes at {x}, but {} {x}{pid} ends at {x}", record.iova + record.length);
}

bool is_rkey(const KeyScope& scope, std::uint32_t key) { return key != 0 && scope.record_of(key).rkey.load() == key; }

const char* lkey_name(const ErrorClass& kind) { return kind.at_responder ? "the receive's lkey" : "lkey"; }

}  // namespace

Fault explain_lkey(const ErrorClass& kind, const KeyScope& scope, const ibv_sge& sge, std::uint32_t rights) {
  const shm::KeyRecord& record = scope.record_of(sge.lkey);
  const char* name = lkey_name(kind);
  if (is_rkey(scope, sge.lkey)) {
    return Fault{kind, "{} {x}{pid} is an rkey; an SGE takes mr->lkey, though on some adapters the two are equal", name,
                 sge.lkey};
  }
  if (sge.lkey == 0 || record.lkey.load() != sge.lkey) {
    return Fault{kind, "{} {x}{pid} belongs to no registered region; was it deregistered, or never set?", name,
                 sge.lkey};
  }
  if (record.pd != scope.pd)
    return Fault{kind, "{} {x}{pid} belongs to another protection domain; register the memory in the queue's", name,
                 sge.lkey};
  if ((record.access & rights) != rights) {
    return Fault{kind, "{} {x}{pid} was registered without {}; add that to ibv_reg_mr's access", name, sge.lkey,
                 name_of_right(rights)};
  }
  return explain_range(kind, "an SGE has", name, sge, record);
}

Fault explain_rkey(const KeyScope& scope, const SendRequest& request) {
  const ErrorClass& kind = faults::kRemoteAccess;
  const std::uint32_t rkey = request.remote.rkey;
  const shm::KeyRecord& record = scope.record_of(rkey);
  if (rkey != 0 && record.lkey.load() == rkey) {
    return Fault{kind, "rkey {x} is an lkey of the target{pid}; the target must hand out mr->rkey", rkey};
  }
  if (!is_rkey(scope, rkey)) {
    if (const std::uint32_t swapped = __builtin_bswap32(rkey); is_rkey(scope, swapped)) {
      return Fault{kind, "rkey {x} is the target's{pid} rkey {x}, byte-swapped; convert it at both ends or at neither",
                   rkey, swapped};
    }
    return Fault{kind, "rkey {x} belongs to no region or bound window of the target{pid}; was it deregistered?", rkey};
  }
  if (record.pd != scope.pd) {
    return Fault{kind, "rkey {x}{pid} belongs to another protection domain than the target's queue", rkey};
  }
  if ((record.access & request.operation->remote_right) == 0) {
    return Fault{kind, "rkey {x}{pid} does not grant {}; the target must register or bind the memory with that", rkey,
                 name_of_right(request.operation->remote_right)};
  }
  if (covers(record, request.remote.address, request.length)) {
    return Fault{kind, "rkey {x}{pid} is a type 2 window that was bound through another QP", rkey};
  }
  const char* use = request.operation->kind == Operation::Kind::read ? "it reads" : "it writes";
  return explain_range(kind, use, "rkey", {request.remote.address, static_cast<std::uint32_t>(request.length), rkey},
                       record);
}

MaybeFault check_invalidation(const ErrorClass& kind, const KeyScope& scope, std::uint32_t rkey) {
  const shm::KeyRecord& record = scope.record_of(rkey);
  if (rkey == 0 || record.rkey.load() != rkey) return Fault{kind, "key {x} to invalidate is not valid", rkey};
  if (record.kind != shm::KeyRecord::Kind::window_type_2) {
    return Fault{kind, "key {x} cannot be invalidated, because it is not a type 2 window's", rkey};
  }
  if (record.pd != scope.pd || record.qp_serial != scope.qp_serial) {
    return Fault{kind, "key {x} to invalidate was bound through another QP", rkey};
  }
  return std::nullopt;
}

Fault unreachable_memory(const ErrorClass& kind, const Buffer& buffer, bool for_writing) {
  return Fault{kind,          "{} bytes at {x} under key {x}{pid} are not mapped {}",
               buffer.length, buffer.address,
               buffer.key,    for_writing ? "for writing" : "for reading"};
}

MaybeFault check_pages_of(const ErrorClass& kind, const Buffer& buffer, bool for_writing) {
  if (os::fault_in(buffer.address, buffer.length, for_writing)) return std::nullopt;
  return unreachable_memory(kind, buffer, for_writing);
}

}  // namespace verbena::device
