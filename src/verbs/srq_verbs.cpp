// Shared receive queues.
#include "device/shared_receive_queue.hpp"
#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

using device::SharedReceiveQueue;

SharedReceiveQueue* queue_of(ibv_srq* srq) { return static_cast<SharedReceiveQueue*>(srq); }

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* attr) {
  return pointer_or_null("ibv_create_srq_ex",
                         [&] { return device::Context::of(context).make<SharedReceiveQueue>(*attr); });
}

int get_srq_num(ibv_srq* handle, std::uint32_t* number) {
  return zero_or_errno("ibv_get_srq_num", [&]() -> Status {
    VERBENA_TRY_LET(srq, usable(queue_of(handle), "srq"));
    VERBENA_TRY(check_given(number, "srq_num"));
    if (!srq->is_xrc()) return Error{EOPNOTSUPP, "only an XRC SRQ has a number"};
    *number = srq->device().process().number_of(srq->index());
    return {};
  });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  return post_list("ibv_post_srq_recv", *queue_of(srq), wr, bad_wr, [&] { return queue_of(srq)->post(wr); });
}

}  // namespace

void install_srq_operations(verbs_context& operations) {
  operations.create_srq_ex = create_srq_ex;
  operations.get_srq_num = get_srq_num;
  operations.context.ops.post_srq_recv = post_srq_recv;
}

VERBENA_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  return pointer_or_null("ibv_create_srq", [&]() -> Result<SharedReceiveQueue*> {
    VERBENA_TRY_LET(domain, usable(static_cast<device::ProtectionDomain*>(pd), "pd"));
    VERBENA_TRY(check_given(attr, "srq_init_attr"));
    ibv_srq_init_attr_ex extended{attr->srq_context, attr->attr, IBV_SRQ_INIT_ATTR_PD, IBV_SRQT_BASIC, pd};
    VERBENA_TRY_LET(srq, domain->owner().make<SharedReceiveQueue>(extended));
    attr->attr = extended.attr;
    return srq;
  });
}

VERBENA_EXPORT int ibv_modify_srq(ibv_srq* handle, ibv_srq_attr* attr, int mask) {
  return zero_or_errno("ibv_modify_srq", [&]() -> Status {
    VERBENA_TRY_LET(srq, changeable(queue_of(handle), "srq"));
    VERBENA_TRY(check_given(attr, "srq_attr"));
    return srq->modify(*attr, mask);
  });
}

VERBENA_EXPORT int ibv_query_srq(ibv_srq* handle, ibv_srq_attr* attr) {
  return zero_or_errno("ibv_query_srq", [&]() -> Status {
    VERBENA_TRY_LET(srq, usable(queue_of(handle), "srq"));
    VERBENA_TRY(check_given(attr, "srq_attr"));
    *attr = srq->query();
    return {};
  });
}

VERBENA_EXPORT int ibv_destroy_srq(ibv_srq* srq) { return destroy("ibv_destroy_srq", queue_of(srq)); }

}  // namespace verbena::verbs
