#pragma once

#include <deque>
#include <string>
#include <vector>

#include "support/request.hpp"

namespace verbena::test {

// What the verbs should do, in the plainest terms: each request takes effect at once and in full, or not at all. It
// shares no code with the device.
class Model {
 public:
  struct Region {
    std::uint64_t address = 0;
    std::size_t length = 0;
    unsigned access = 0;
    std::uint32_t lkey = 0;
    std::uint32_t rkey = 0;
  };
  struct Host {
    std::uint64_t base = 0;  // The address of `memory`.
    std::string memory;
    std::vector<Region> regions;
    std::deque<Receive> srq;
  };
  struct Qp {
    Host* host = nullptr;
    Qp* peer = nullptr;
    ibv_qp_type type = IBV_QPT_RC;
    bool uses_srq = false;
    ibv_qp_state state = IBV_QPS_RTS;
    std::size_t mtu = 0;
    std::deque<Receive> own_receives;
    std::vector<ibv_sge> undefined;  // The buffers of receives and READs that may have failed after their first packet.
    std::deque<ibv_wc> arrivals;     // What its receive CQ should hold: wr_id, status and byte_len.

    std::deque<Receive>& receives() { return uses_srq ? host->srq : own_receives; }
  };

  // The requester's status. RC makes no retry when the receiver is not ready.
  static ibv_wc_status post(Qp& qp, const Request& request);
  static void post_receive(Qp& qp, const Receive& receive);
  static void fail(Qp& qp);
};

}  // namespace verbena::test
