// Says in words why a connection ended in RDMA_CM_EVENT_REJECTED or RDMA_CM_EVENT_UNREACHABLE.
#pragma once

#include "fabric/management_port.hpp"
#include "rdmacm/cm_address.hpp"

namespace verbena::rdmacm {

struct ConnectionAttempt {
  CmAddress peer;
  rdma_port_space space;
  ibv_mtu mtu;
};

void report_failed_connection(const rdma_cm_event& event, const ConnectionAttempt& attempt,
                              fabric::ManagementPort& port);

}  // namespace verbena::rdmacm
