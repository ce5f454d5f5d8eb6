// The symbols of libibverbs 1.0, whose structures were laid out otherwise, and of its way to load drivers. They exist
// so that whatever names them still loads. The program finds no device, and so has nothing to pass to the others.
#include "report/c_boundary.hpp"

namespace {

int refuse_first_abi() {
  return verbena::refuse("a verb",
                         verbena::Error{ENOSYS, "the program was linked against libibverbs 1.0; link it again"});
}

}  // namespace

#define VERBENA_FIRST_ABI(name, version)                               \
  VERBENA_EXPORT int first_abi_##name() { return refuse_first_abi(); } \
  asm(".symver first_abi_" #name ", " #name "@IBVERBS_" #version);
#define VERBENA_FIRST_ABI_MAKER(name)       \
  VERBENA_EXPORT void* first_abi_##name() { \
    refuse_first_abi();                     \
    return nullptr;                         \
  }                                         \
  asm(".symver first_abi_" #name ", " #name "@IBVERBS_1.0");

VERBENA_FIRST_ABI_MAKER(ibv_alloc_pd)
VERBENA_FIRST_ABI_MAKER(ibv_create_ah)
VERBENA_FIRST_ABI_MAKER(ibv_create_cq)
VERBENA_FIRST_ABI_MAKER(ibv_create_qp)
VERBENA_FIRST_ABI_MAKER(ibv_create_srq)
VERBENA_FIRST_ABI_MAKER(ibv_get_device_list)
VERBENA_FIRST_ABI_MAKER(ibv_get_device_name)
VERBENA_FIRST_ABI_MAKER(ibv_open_device)
VERBENA_FIRST_ABI_MAKER(ibv_reg_mr)
VERBENA_FIRST_ABI(ibv_ack_async_event, 1.0)
VERBENA_FIRST_ABI(ibv_ack_cq_events, 1.0)
VERBENA_FIRST_ABI(ibv_attach_mcast, 1.0)
VERBENA_FIRST_ABI(ibv_close_device, 1.0)
VERBENA_FIRST_ABI(ibv_dealloc_pd, 1.0)
VERBENA_FIRST_ABI(ibv_dereg_mr, 1.0)
VERBENA_FIRST_ABI(ibv_destroy_ah, 1.0)
VERBENA_FIRST_ABI(ibv_destroy_cq, 1.0)
VERBENA_FIRST_ABI(ibv_destroy_qp, 1.0)
VERBENA_FIRST_ABI(ibv_destroy_srq, 1.0)
VERBENA_FIRST_ABI(ibv_detach_mcast, 1.0)
VERBENA_FIRST_ABI(ibv_free_device_list, 1.0)
VERBENA_FIRST_ABI(ibv_get_async_event, 1.0)
VERBENA_FIRST_ABI(ibv_get_cq_event, 1.0)
VERBENA_FIRST_ABI(ibv_get_device_guid, 1.0)
VERBENA_FIRST_ABI(ibv_modify_qp, 1.0)
VERBENA_FIRST_ABI(ibv_modify_srq, 1.0)
VERBENA_FIRST_ABI(ibv_query_device, 1.0)
VERBENA_FIRST_ABI(ibv_query_gid, 1.0)
VERBENA_FIRST_ABI(ibv_query_pkey, 1.0)
VERBENA_FIRST_ABI(ibv_query_port, 1.0)
VERBENA_FIRST_ABI(ibv_query_qp, 1.0)
VERBENA_FIRST_ABI(ibv_query_srq, 1.0)
VERBENA_FIRST_ABI(ibv_resize_cq, 1.0)
VERBENA_FIRST_ABI(ibv_register_driver, 1.1)
