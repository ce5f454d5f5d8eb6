#include "device/key_rules.hpp"

#include "device/names.hpp"
#include "os/memory_map.hpp"

namespace verbena::device {
namespace {

Fault explain_range(const Consequence& kind, const char* key_name, std::uint32_t key, const KeyRecord& record,
                    std::uint64_t address, std::uint64_t length) {
  return Fault{kind,          "{} bytes at {x} are not within {} {x}, which covers {} bytes at {x}",
               length,        address,
               key_name,      key,
               record.length, record.iova};
}

const char* lkey_name(const Consequence& kind) { return kind.at_responder ? "the receive's lkey" : "lkey"; }

}  // namespace

Fault explain_lkey(const Consequence& kind, const Domain& domain, const ibv_sge& sge, std::uint32_t rights) {
  const KeyRecord& record = domain.tables->keys[key_index(sge.lkey)];
  const char* name = lkey_name(kind);
  if (sge.lkey != 0 && record.rkey.load() == sge.lkey) return Fault{kind, "{} {x} is an rkey", name, sge.lkey};
  if (sge.lkey == 0 || record.lkey.load() != sge.lkey) {
    return Fault{kind, "{} {x} belongs to no registered region", name, sge.lkey};
  }
  if (record.pd != domain.pd) return Fault{kind, "{} {x} belongs to another protection domain", name, sge.lkey};
  if ((record.access & rights) != rights) {
    return Fault{kind, "{} {x} was registered without {}", name, sge.lkey, name_of_right(rights)};
  }
  return explain_range(kind, name, sge.lkey, record, sge.addr, sge.length);
}

Fault explain_rkey(const Domain& domain, const SendRequest& request) {
  const Consequence& kind = faults::kRemoteAccess;
  const std::uint32_t rkey = request.remote.rkey;
  const KeyRecord& record = domain.tables->keys[key_index(rkey)];
  if (rkey != 0 && record.lkey.load() == rkey) return Fault{kind, "rkey {x} is an lkey of the target", rkey};
  if (rkey == 0 || record.rkey.load() != rkey) {
    return Fault{kind, "rkey {x} belongs to no region or bound window of the target", rkey};
  }
  if (record.pd != domain.pd) {
    return Fault{kind, "rkey {x} belongs to another protection domain than the target's queue", rkey};
  }
  if ((record.access & request.operation->remote_right) == 0) {
    return Fault{kind, "rkey {x} does not grant {}", rkey, name_of_right(request.operation->remote_right)};
  }
  if (covers(record, request.remote.address, request.length)) {
    return Fault{kind, "rkey {x} is a type 2 window that was bound through another QP", rkey};
  }
  return explain_range(kind, "rkey", rkey, record, request.remote.address, request.length);
}

Verdict check_invalidation(const Consequence& kind, const Domain& domain, std::uint32_t rkey) {
  const KeyRecord& record = domain.tables->keys[key_index(rkey)];
  if (rkey == 0 || record.rkey.load() != rkey) return Fault{kind, "key {x} to invalidate is not valid", rkey};
  if (record.kind != KeyRecord::Kind::window_type_2) {
    return Fault{kind, "key {x} cannot be invalidated, because it is not a type 2 window's", rkey};
  }
  // Any QP of the domain may invalidate locally, but a peer only through the QP that the window serves.
  if (record.pd != domain.pd || (kind.at_responder && record.qp_serial != domain.qp_serial)) {
    return Fault{kind, "key {x} to invalidate was bound through another QP", rkey};
  }
  return std::nullopt;
}

Fault unreachable_memory(const Consequence& kind, const Buffer& buffer, bool for_writing) {
  return Fault{kind,       "{} bytes at {x} under key {x} are not mapped {}", buffer.length, buffer.address,
               buffer.key, for_writing ? "for writing" : "for reading"};
}

Verdict check_pages_of(const Consequence& kind, const Buffer& buffer, bool for_writing) {
  if (os::fault_in(buffer.address, buffer.length, for_writing)) return std::nullopt;
  return unreachable_memory(kind, buffer, for_writing);
}

}  // namespace verbena::device
