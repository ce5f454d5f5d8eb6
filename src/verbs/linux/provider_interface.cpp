// rdma-core's private interface. Its own tools use two of these functions, and vendors' libraries import the rest.
// Programs link libmlx5 and libefa and bind every symbol at start, so those have to exist; but no device is a vendor's,
// so only the ones that do nothing are ever called.
#include "verbs/boundary.hpp"

// Exports private_<name> as <name> of rdma-core's private interface, which has had each of these versions.
#define VERBENA_PRIVATE_VERSION(name, version) ".symver private_" #name ", " #name version "\n"
#define VERBENA_PRIVATE_SYMBOL(name)                                                                                \
  asm(VERBENA_PRIVATE_VERSION(name, "@@IBVERBS_PRIVATE_34") VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_57")    \
          VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_59") VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_64") \
              VERBENA_PRIVATE_VERSION(name, "@IBVERBS_PRIVATE_65"));

namespace verbena::verbs {

// For ibv_devinfo and pyverbs. 1 is RoCEv2, and 0 anything else.
VERBENA_PRIVATE_SYMBOL(ibv_query_gid_type)
VERBENA_EXPORT int private_ibv_query_gid_type(ibv_context* context, std::uint8_t port, unsigned index, unsigned* type) {
  return zero_or_minus_one("ibv_query_gid_type", [&]() -> Status {
    VERBENA_TRY(check_given(type, "type"));
    VERBENA_TRY_LET(entry, gid_or_zeros(context, port, index));
    *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
    return {};
  });
}

VERBENA_PRIVATE_SYMBOL(ibv_wr_opcode_str)
VERBENA_EXPORT const char* private_ibv_wr_opcode_str(ibv_wr_opcode opcode) {
  static constexpr std::array<const char*, 16> kNames{"rdma-write",
                                                      "rdma-write-with-imm",
                                                      "send",
                                                      "send-with-imm",
                                                      "rdma-read",
                                                      "atomic-cmp-and-swp",
                                                      "atomic-fetch-and-add",
                                                      "local-inv",
                                                      "bind-mw",
                                                      "send-with-inv",
                                                      "tso",
                                                      "driver1",
                                                      "unknown",
                                                      "unknown",
                                                      "flush",
                                                      "atomic-write"};
  return look_up(kNames, opcode);
}

}  // namespace verbena::verbs

#define VERBENA_PROVIDER_NOTICE(name) \
  VERBENA_PRIVATE_SYMBOL(name)        \
  VERBENA_EXPORT void private_##name() {}

VERBENA_PROVIDER_NOTICE(verbs_register_driver_34)
VERBENA_PROVIDER_NOTICE(verbs_register_driver_57)
VERBENA_PROVIDER_NOTICE(verbs_register_driver_59)
VERBENA_PROVIDER_NOTICE(verbs_register_driver_64)
VERBENA_PROVIDER_NOTICE(verbs_register_driver_65)
VERBENA_PROVIDER_NOTICE(__verbs_log)
VERBENA_PRIVATE_SYMBOL(verbs_allow_disassociate_destroy)
extern "C" {
__attribute__((visibility("default"))) bool private_verbs_allow_disassociate_destroy = false;
}

namespace {

int refuse_provider(const char* call) {
  return verbena::refuse(call, verbena::Error{EOPNOTSUPP, "there is no kernel driver behind this library"});
}

}  // namespace

#define VERBENA_PROVIDER_COMMAND(name) \
  VERBENA_PRIVATE_SYMBOL(name)         \
  VERBENA_EXPORT int private_##name() { return refuse_provider(#name); }
#define VERBENA_PROVIDER_OPENER(name)     \
  VERBENA_PRIVATE_SYMBOL(name)            \
  VERBENA_EXPORT void* private_##name() { \
    refuse_provider(#name);               \
    return nullptr;                       \
  }

VERBENA_PROVIDER_OPENER(_verbs_init_and_alloc_context)
VERBENA_PROVIDER_OPENER(ibv_dmabuf_heap_alloc)
VERBENA_PROVIDER_OPENER(ibv_dmabuf_heap_cc_shared_init)
VERBENA_PROVIDER_OPENER(verbs_open_device)
VERBENA_PROVIDER_COMMAND(__ioctl_final_num_attrs)
VERBENA_PROVIDER_COMMAND(execute_ioctl)
VERBENA_PROVIDER_COMMAND(ibv_cmd_advise_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_alloc_dm)
VERBENA_PROVIDER_COMMAND(ibv_cmd_alloc_dmah)
VERBENA_PROVIDER_COMMAND(ibv_cmd_alloc_mw)
VERBENA_PROVIDER_COMMAND(ibv_cmd_alloc_pd)
VERBENA_PROVIDER_COMMAND(ibv_cmd_attach_mcast)
VERBENA_PROVIDER_COMMAND(ibv_cmd_close_xrcd)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_ah)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_counters)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_cq_ex)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_cq_ex2)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_flow)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_flow_action_esp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_qp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_qp_ex)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_qp_ex2)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_rwq_ind_table)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_srq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_srq_ex)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_wq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_dealloc_mw)
VERBENA_PROVIDER_COMMAND(ibv_cmd_dealloc_pd)
VERBENA_PROVIDER_COMMAND(ibv_cmd_dereg_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_ah)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_counters)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_flow)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_flow_action)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_qp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_rwq_ind_table)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_srq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_wq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_detach_mcast)
VERBENA_PROVIDER_COMMAND(ibv_cmd_export_dmabuf_fd)
VERBENA_PROVIDER_COMMAND(ibv_cmd_free_dm)
VERBENA_PROVIDER_COMMAND(ibv_cmd_free_dmah)
VERBENA_PROVIDER_COMMAND(ibv_cmd_get_context)
VERBENA_PROVIDER_COMMAND(ibv_cmd_inc_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_inc_err_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_modify_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_modify_flow_action_esp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_modify_qp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_modify_qp_ex)
VERBENA_PROVIDER_COMMAND(ibv_cmd_modify_srq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_modify_wq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_open_qp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_open_xrcd)
VERBENA_PROVIDER_COMMAND(ibv_cmd_poll_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_post_recv)
VERBENA_PROVIDER_COMMAND(ibv_cmd_post_send)
VERBENA_PROVIDER_COMMAND(ibv_cmd_post_srq_recv)
VERBENA_PROVIDER_COMMAND(ibv_cmd_qp_attach_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_comp_cntr_caps)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_context)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_device)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_device_any)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_port)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_port_speed)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_qp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_srq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_read_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_read_counters)
VERBENA_PROVIDER_COMMAND(ibv_cmd_read_err_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_reg_dm_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_reg_dmabuf_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_reg_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_reg_mr_ex)
VERBENA_PROVIDER_COMMAND(ibv_cmd_req_notify_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_rereg_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_resize_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_set_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_set_err_comp_cntr)
VERBENA_PROVIDER_COMMAND(ibv_dmabuf_heap_destroy)
VERBENA_PROVIDER_COMMAND(ibv_dmabuf_heap_free)
VERBENA_PROVIDER_COMMAND(ibv_read_ibdev_sysfs_file)
VERBENA_PROVIDER_COMMAND(verbs_init_cq)
VERBENA_PROVIDER_COMMAND(verbs_set_ops)
VERBENA_PROVIDER_COMMAND(verbs_uninit_context)
