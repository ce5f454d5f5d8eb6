// Correct set-up of QPs with the plain verbs, from which each program departs by its one mistake.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "diagnostics/program.hpp"

namespace verbena::mistakes {

inline constexpr unsigned kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
inline constexpr std::uint32_t kSize = 16384;
inline constexpr std::uint32_t kQkey = 0x1111;
inline constexpr int kToRtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

// The defaults are correct.
struct Options {
  ibv_qp_type type = IBV_QPT_RC;
  unsigned access = kAllAccess;
  int cqe = 256;
  std::uint32_t depth = 128;
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint8_t timeout = 20;
  std::uint8_t rnr_retry = 7;
  std::uint8_t max_dest_rd_atomic = 16;
  bool has_srq = false;
};

struct Address {
  std::uint32_t qp_number;
  std::uint32_t rkey;
  std::uint64_t memory;
};

// A QP in INIT, with a context, a CQ and registered memory of its own.
struct Endpoint {
  explicit Endpoint(const Options& chosen = {});
  ~Endpoint();
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  Address address() const { return {qp->qp_num, mr->rkey, reinterpret_cast<std::uint64_t>(memory)}; }
  ibv_qp_attr attributes_for_rtr(std::uint32_t peer_qp) const;
  void connect(const Address& to);

  // A signalled request from the start of the memory to the start of the peer's. It has `sge` as its list.
  ibv_send_wr request(ibv_wr_opcode opcode, std::uint32_t length);
  int post(ibv_send_wr wr) const;
  void post_receive(std::uint32_t length, std::uint32_t offset = 0) const;
  ibv_wc_status perform(const ibv_send_wr& wr) const;
  void deregister();
  void map_anew() const;  // Fresh pages at the same address.

  Options options;
  ibv_context* context;
  ibv_pd* pd;
  ibv_comp_channel* channel;
  ibv_cq* cq;
  char* memory;
  ibv_mr* mr;
  ibv_srq* srq = nullptr;
  ibv_qp* qp = nullptr;
  ibv_ah* ah = nullptr;
  ibv_sge sge{};
  Address peer{};
};

struct Pair {
  explicit Pair(const Options& both = {}) : Pair(both, both) {}
  Pair(const Options& of_a, const Options& of_b) : a(of_a), b(of_b) {
    a.connect(b.address());
    b.connect(a.address());
  }

  Endpoint a, b;
};

// Runs `target` in a child and then `initiator` here, on ends that are connected. Returns the child's exit status.
int between_processes(void (*target)(Endpoint&), void (*initiator)(Endpoint&));

ibv_context* open_device();
ibv_wc next_completion(ibv_cq* cq);
ibv_event_type next_event(ibv_context* context);
bool is_readable(int descriptor);
double seconds_now();
// For what never ends on an adapter: the test closes standard input once it has seen the explanation.
void wait_to_be_released();

}  // namespace verbena::mistakes
