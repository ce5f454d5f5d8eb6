// The entries of ibv_context_ops that verbs.h now calls _compat_*. Programs with a private copy of an old verbs.h call
// through them, and rdma-core fills them with its provider's functions, whose arguments these take.
#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

using Entry = void* (*)();

template <class Function>
Entry entry(Function* function) {
  return reinterpret_cast<Entry>(reinterpret_cast<void*>(function));
}

ibv_cq* create_cq_without_context(ibv_context* context, int entries, ibv_comp_channel* channel, int vector) {
  return ibv_create_cq(context, entries, nullptr, channel, vector);
}

int rereg_mr_or_errno(ibv_mr* mr, int flags, ibv_pd* pd, void* address, std::size_t length, int access) {
  return ibv_rereg_mr(mr, flags, pd, address, length, access) == 0 ? 0 : errno;
}

void note_event() {}  // rdma-core tells a provider of each event that the program takes, which is not needed here.

}  // namespace

void install_old_operations(verbs_context& operations) {
  ibv_context_ops& table = operations.context.ops;
  table._compat_query_device = ibv_query_device;
  table._compat_query_port = ibv_query_port;
  table._compat_alloc_pd = entry(ibv_alloc_pd);
  table._compat_dealloc_pd = entry(ibv_dealloc_pd);
  table._compat_reg_mr = entry(ibv_reg_mr_iova);
  table._compat_rereg_mr = entry(rereg_mr_or_errno);
  table._compat_dereg_mr = entry(ibv_dereg_mr);
  table._compat_create_cq = entry(create_cq_without_context);
  table._compat_cq_event = entry(note_event);
  table._compat_resize_cq = entry(ibv_resize_cq);
  table._compat_destroy_cq = entry(ibv_destroy_cq);
  table._compat_create_srq = entry(ibv_create_srq);
  table._compat_modify_srq = entry(ibv_modify_srq);
  table._compat_query_srq = entry(ibv_query_srq);
  table._compat_destroy_srq = entry(ibv_destroy_srq);
  table._compat_create_qp = entry(ibv_create_qp);
  table._compat_query_qp = entry(ibv_query_qp);
  table._compat_modify_qp = entry(ibv_modify_qp);
  table._compat_destroy_qp = entry(ibv_destroy_qp);
  table._compat_create_ah = entry(ibv_create_ah);
  table._compat_destroy_ah = entry(ibv_destroy_ah);
  table._compat_attach_mcast = entry(ibv_attach_mcast);
  table._compat_detach_mcast = entry(ibv_detach_mcast);
  table._compat_async_event = entry(note_event);
}

}  // namespace verbena::verbs
