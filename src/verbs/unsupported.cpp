// Exported verbs for what the device does not have. The inline ones fail by themselves, with EOPNOTSUPP, on finding no
// entry in the context's tables.
#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

std::nullptr_t refuse_import(const char* call) {
  refuse(call, Error{EOPNOTSUPP, "objects cannot be shared between processes by their handles"});
  return nullptr;
}

}  // namespace

VERBENA_EXPORT ibv_context* ibv_import_device(int /*cmd_fd*/) { return refuse_import("ibv_import_device"); }
VERBENA_EXPORT ibv_pd* ibv_import_pd(ibv_context*, std::uint32_t) { return refuse_import("ibv_import_pd"); }
VERBENA_EXPORT ibv_mr* ibv_import_mr(ibv_pd*, std::uint32_t) { return refuse_import("ibv_import_mr"); }
VERBENA_EXPORT ibv_dm* ibv_import_dm(ibv_context*, std::uint32_t) { return refuse_import("ibv_import_dm"); }
VERBENA_EXPORT void ibv_unimport_pd(ibv_pd*) { refuse_import("ibv_unimport_pd"); }
VERBENA_EXPORT void ibv_unimport_mr(ibv_mr*) { refuse_import("ibv_unimport_mr"); }
VERBENA_EXPORT void ibv_unimport_dm(ibv_dm*) { refuse_import("ibv_unimport_dm"); }

VERBENA_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int, int) {
  refuse("ibv_reg_dmabuf_mr", Error{EOPNOTSUPP, "the device cannot reach another device's memory"});
  return nullptr;
}

VERBENA_EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, std::uint8_t[ETHERNET_LL_SIZE],
                                               std::uint16_t*) {
  return -refuse("ibv_resolve_eth_l2_from_gid", Error{EOPNOTSUPP, "the device uses no Ethernet addresses"});
}

}  // namespace verbena::verbs
