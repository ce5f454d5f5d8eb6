// Verbs for what the device does not have. The inline ones would fail by themselves on finding no entry in the
// context's tables, but without saying why.
#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

std::nullptr_t refuse_import(const char* call) {
  refuse(call, Error{EOPNOTSUPP, "objects cannot be shared between processes by their handles"});
  return nullptr;
}

std::nullptr_t refuse_to_make(const char* call, const char* what) {
  refuse(call, Error{EOPNOTSUPP, "the device has no {}", what});
  return nullptr;
}

}  // namespace

void install_unsupported_operations(verbs_context& operations) {
  operations.alloc_dm = [](auto...) -> ibv_dm* { return refuse_to_make("ibv_alloc_dm", "memory of its own"); };
  operations.alloc_null_mr = [](auto...) -> ibv_mr* { return refuse_to_make("ibv_alloc_null_mr", "null regions"); };
  operations.create_counters = [](auto...) -> ibv_counters* {
    return refuse_to_make("ibv_create_counters", "flow counters");
  };
  operations.create_flow_action_esp = [](auto...) -> ibv_flow_action* {
    return refuse_to_make("ibv_create_flow_action_esp", "IPsec offload");
  };
  operations.ibv_create_flow = [](auto...) -> ibv_flow* { return refuse_to_make("ibv_create_flow", "flow steering"); };
  operations.create_wq = [](auto...) -> ibv_wq* { return refuse_to_make("ibv_create_wq", "RSS"); };
  operations.create_rwq_ind_table = [](auto...) -> ibv_rwq_ind_table* {
    return refuse_to_make("ibv_create_rwq_ind_table", "RSS");
  };
  operations.modify_cq = [](auto...) {
    return refuse("ibv_modify_cq", Error{EOPNOTSUPP, "the device has no CQ moderation"});
  };
  operations.modify_qp_rate_limit = [](auto...) {
    return refuse("ibv_modify_qp_rate_limit", Error{EOPNOTSUPP, "the device cannot limit rates"});
  };
  operations.post_srq_ops = [](ibv_srq*, ibv_ops_wr* first, ibv_ops_wr** bad) {
    *bad = first;
    return refuse("ibv_post_srq_ops", Error{EOPNOTSUPP, "the device has no tag matching"});
  };
}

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
