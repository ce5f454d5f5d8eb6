// The verbs that the RDMA CM calls for an id: making its QP and SRQ, with CQs if the program brings none, and moving
// the QP through its states. What is chosen for the program is written back into its attributes. Call these without
// the manager's lock.
#pragma once

#include "rdmacm/id.hpp"

namespace verbena::rdmacm {

Status create_qp(Id& id, ibv_qp_init_attr_ex& attributes);
Status create_qp(Id& id, ibv_pd* pd, ibv_qp_init_attr& attributes);
Status destroy_qp(Id& id);

Status create_srq(Id& id, ibv_srq_init_attr_ex& attributes);
Status create_srq(Id& id, ibv_pd* pd, ibv_srq_init_attr& attributes);
Status destroy_srq(Id& id);

// Both do nothing for an id without a QP. `accepted` has the read depths of rdma_accept, and is null on the active
// side.
Status move_qp_to_rts(Id& id, const rdma_conn_param* accepted);
Status move_qp_to_error(Id& id);
// Offers the QP the peer's ECE options, which only a device of the same vendor understands, and notes which it took.
Status negotiate_ece(Id& id, ibv_qp* qp);

}  // namespace verbena::rdmacm
