// What vendors' libraries import. Programs link libmlx5 and libefa and bind every symbol at start, so these have to
// exist; but no device is a vendor's, so only the first three are ever used.
#include "verbs/boundary.hpp"

VERBENA_EXPORT void verbs_register_driver_34(const void* /*driver*/) {}
VERBENA_EXPORT void __verbs_log(void* /*context*/, std::uint32_t /*level*/, const char* /*format*/, ...) {}
extern "C" {
__attribute__((visibility("default"))) bool verbs_allow_disassociate_destroy = false;
}

namespace {

int refuse_provider(const char* call) {
  return verbena::refuse(call, verbena::Error{EOPNOTSUPP, "there is no kernel driver behind this library"});
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name of a function.
#define VERBENA_PROVIDER_COMMAND(name) \
  VERBENA_EXPORT int name() { return refuse_provider(#name); }
#define VERBENA_PROVIDER_OPENER(name) \
  VERBENA_EXPORT void* name() {       \
    refuse_provider(#name);           \
    return nullptr;                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

VERBENA_PROVIDER_OPENER(_verbs_init_and_alloc_context)
VERBENA_PROVIDER_OPENER(verbs_open_device)
VERBENA_PROVIDER_COMMAND(__ioctl_final_num_attrs)
VERBENA_PROVIDER_COMMAND(execute_ioctl)
VERBENA_PROVIDER_COMMAND(ibv_cmd_advise_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_alloc_dm)
VERBENA_PROVIDER_COMMAND(ibv_cmd_alloc_mw)
VERBENA_PROVIDER_COMMAND(ibv_cmd_alloc_pd)
VERBENA_PROVIDER_COMMAND(ibv_cmd_attach_mcast)
VERBENA_PROVIDER_COMMAND(ibv_cmd_close_xrcd)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_ah)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_counters)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_create_cq_ex)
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
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_counters)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_flow)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_flow_action)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_qp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_rwq_ind_table)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_srq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_destroy_wq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_detach_mcast)
VERBENA_PROVIDER_COMMAND(ibv_cmd_free_dm)
VERBENA_PROVIDER_COMMAND(ibv_cmd_get_context)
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
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_context)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_device_any)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_port)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_qp)
VERBENA_PROVIDER_COMMAND(ibv_cmd_query_srq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_read_counters)
VERBENA_PROVIDER_COMMAND(ibv_cmd_reg_dm_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_reg_dmabuf_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_reg_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_req_notify_cq)
VERBENA_PROVIDER_COMMAND(ibv_cmd_rereg_mr)
VERBENA_PROVIDER_COMMAND(ibv_cmd_resize_cq)
VERBENA_PROVIDER_COMMAND(ibv_read_ibdev_sysfs_file)
VERBENA_PROVIDER_COMMAND(verbs_init_cq)
VERBENA_PROVIDER_COMMAND(verbs_set_ops)
VERBENA_PROVIDER_COMMAND(verbs_uninit_context)
