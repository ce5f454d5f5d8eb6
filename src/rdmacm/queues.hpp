#pragma once

#include "rdmacm/id.hpp"

// The QP and SRQ of an id, and the completion queues that are made for them when the program brings none. What is
// chosen for the program is written back into its attributes.
namespace verbena::rdmacm {

Status create_qp(Id& id, ibv_qp_init_attr_ex& attributes);
Status create_qp(Id& id, ibv_pd* pd, ibv_qp_init_attr& attributes);
Status destroy_qp(Id& id);

Status create_srq(Id& id, ibv_srq_init_attr_ex& attributes);
Status create_srq(Id& id, ibv_pd* pd, ibv_srq_init_attr& attributes);
Status destroy_srq(Id& id);

}  // namespace verbena::rdmacm
