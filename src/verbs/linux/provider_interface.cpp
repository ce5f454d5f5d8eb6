// rdma-core's private interface. Its own tools use two of these functions, and vendors' libraries import the rest.
// Programs link libmlx5 and libefa and bind every symbol at start, so those have to exist; but no device is a vendor's,
// so only the ones that do nothing are ever called.
#include "verbs/boundary.hpp"

// Exports private_<name> as <name> of rdma-core's private interface, which has had each of these versions.
#define VERBENA_PRIVATE_VERSIONS(name)                            \
  ".irp version, 57, 59, 64, 65\n.symver private_" name ", " name \
  "@IBVERBS_PRIVATE_\\version\n.endr\n"                           \
  ".symver private_" name ", " name "@@IBVERBS_PRIVATE_34\n"
#define VERBENA_PRIVATE_SYMBOL(name) asm(VERBENA_PRIVATE_VERSIONS(#name));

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

VERBENA_PRIVATE_SYMBOL(verbs_allow_disassociate_destroy)
extern "C" {
__attribute__((visibility("default"))) bool private_verbs_allow_disassociate_destroy = false;
}

// Exports one function under each of a list of names.
#define VERBENA_PRIVATE_ALIASES(function, names)                                     \
  asm(".irp name, " names "\n.globl private_\\name\n.set private_\\name, " #function \
      "\n" VERBENA_PRIVATE_VERSIONS("\\name") ".endr");

VERBENA_EXPORT void provider_notice() {}
VERBENA_PRIVATE_ALIASES(
    provider_notice,
    "verbs_register_driver_34, verbs_register_driver_57, verbs_register_driver_59, verbs_register_driver_64, "
    "verbs_register_driver_65, __verbs_log ")

VERBENA_EXPORT int provider_command() {
  return verbena::refuse("ibv_cmd", verbena::Error{EOPNOTSUPP, "there is no kernel driver behind this library"});
}
VERBENA_PRIVATE_ALIASES(
    provider_command,
    "__ioctl_final_num_attrs, execute_ioctl, ibv_cmd_advise_mr, ibv_cmd_alloc_dm, ibv_cmd_alloc_dmah, "
    "ibv_cmd_alloc_mw, ibv_cmd_alloc_pd, ibv_cmd_attach_mcast, ibv_cmd_close_xrcd, ibv_cmd_create_ah, "
    "ibv_cmd_create_comp_cntr, ibv_cmd_create_counters, ibv_cmd_create_cq, ibv_cmd_create_cq_ex, "
    "ibv_cmd_create_cq_ex2, ibv_cmd_create_flow, ibv_cmd_create_flow_action_esp, ibv_cmd_create_qp, "
    "ibv_cmd_create_qp_ex, ibv_cmd_create_qp_ex2, ibv_cmd_create_rwq_ind_table, ibv_cmd_create_srq, "
    "ibv_cmd_create_srq_ex, ibv_cmd_create_wq, ibv_cmd_dealloc_mw, ibv_cmd_dealloc_pd, ibv_cmd_dereg_mr, "
    "ibv_cmd_destroy_ah, ibv_cmd_destroy_comp_cntr, ibv_cmd_destroy_counters, ibv_cmd_destroy_cq, "
    "ibv_cmd_destroy_flow, ibv_cmd_destroy_flow_action, ibv_cmd_destroy_qp, ibv_cmd_destroy_rwq_ind_table, "
    "ibv_cmd_destroy_srq, ibv_cmd_destroy_wq, ibv_cmd_detach_mcast, ibv_cmd_export_dmabuf_fd, ibv_cmd_free_dm, "
    "ibv_cmd_free_dmah, ibv_cmd_get_context, ibv_cmd_inc_comp_cntr, ibv_cmd_inc_err_comp_cntr, ibv_cmd_modify_cq, "
    "ibv_cmd_modify_flow_action_esp, ibv_cmd_modify_qp, ibv_cmd_modify_qp_ex, ibv_cmd_modify_srq, "
    "ibv_cmd_modify_wq, ibv_cmd_open_qp, ibv_cmd_open_xrcd, ibv_cmd_poll_cq, ibv_cmd_post_recv, ibv_cmd_post_send, "
    "ibv_cmd_post_srq_recv, ibv_cmd_qp_attach_comp_cntr, ibv_cmd_query_comp_cntr_caps, ibv_cmd_query_context, "
    "ibv_cmd_query_device, ibv_cmd_query_device_any, ibv_cmd_query_mr, ibv_cmd_query_port, "
    "ibv_cmd_query_port_speed, ibv_cmd_query_qp, ibv_cmd_query_srq, ibv_cmd_read_comp_cntr, ibv_cmd_read_counters, "
    "ibv_cmd_read_err_comp_cntr, ibv_cmd_reg_dm_mr, ibv_cmd_reg_dmabuf_mr, ibv_cmd_reg_mr, ibv_cmd_reg_mr_ex, "
    "ibv_cmd_req_notify_cq, ibv_cmd_rereg_mr, ibv_cmd_resize_cq, ibv_cmd_set_comp_cntr, ibv_cmd_set_err_comp_cntr, "
    "ibv_dmabuf_heap_destroy, ibv_dmabuf_heap_free, ibv_read_ibdev_sysfs_file, verbs_init_cq, verbs_set_ops, "
    "verbs_uninit_context ")

VERBENA_EXPORT void* provider_opener() { return provider_command(), nullptr; }
VERBENA_PRIVATE_ALIASES(
    provider_opener,
    "_verbs_init_and_alloc_context, ibv_dmabuf_heap_alloc, ibv_dmabuf_heap_cc_shared_init, verbs_open_device ")
