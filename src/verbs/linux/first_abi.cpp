// The symbols of libibverbs 1.0, whose structures were laid out otherwise, and of its way to load drivers. They exist
// so that whatever names them still loads. The program finds no device, and so has nothing to pass to the others.
#include "report/c_boundary.hpp"

// Exports one function under each of a list of names.
#define VERBENA_FIRST_ABI(function, version, names)                                      \
  asm(".irp name, " names "\n.globl first_abi_\\name\n.set first_abi_\\name, " #function \
      "\n.symver first_abi_\\name, \\name@IBVERBS_" #version "\n.endr");

VERBENA_EXPORT int refuse_first_abi() {
  return verbena::refuse("IBVERBS_1.0",
                         verbena::Error{ENOSYS, "the program was linked against libibverbs 1.0; link it again"});
}
VERBENA_FIRST_ABI(refuse_first_abi, 1.1, "ibv_register_driver")
VERBENA_FIRST_ABI(
    refuse_first_abi, 1.0,
    "ibv_ack_async_event, ibv_ack_cq_events, ibv_attach_mcast, ibv_close_device, ibv_dealloc_pd, ibv_dereg_mr, "
    "ibv_destroy_ah, ibv_destroy_cq, ibv_destroy_qp, ibv_destroy_srq, ibv_detach_mcast, ibv_free_device_list, "
    "ibv_get_async_event, ibv_get_cq_event, ibv_get_device_guid, ibv_modify_qp, ibv_modify_srq, ibv_query_device, "
    "ibv_query_gid, ibv_query_pkey, ibv_query_port, ibv_query_qp, ibv_query_srq, ibv_resize_cq ")

VERBENA_EXPORT void* refuse_first_abi_with_null() { return refuse_first_abi(), nullptr; }
VERBENA_FIRST_ABI(refuse_first_abi_with_null, 1.0,
                  "ibv_alloc_pd, ibv_create_ah, ibv_create_cq, ibv_create_qp, ibv_create_srq, ibv_get_device_list, "
                  "ibv_get_device_name, ibv_open_device, ibv_reg_mr ")
