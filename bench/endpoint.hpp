// A process's verbs objects, for the benchmarks that are written on the verbs.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "process_pair.hpp"

namespace verbena::bench {

// The first device, with one PD and one CQ. Its objects last until the process ends, and any failure ends the process.
class Endpoint {
 public:
  static constexpr std::uint32_t kDepth = 16;

  explicit Endpoint(int cq_entries = 4096);

  ibv_context* context() const { return context_; }
  ibv_ah_attr own_address() const;
  ibv_mr* register_memory(void* address, std::size_t size) const;
  ibv_qp* create_qp(std::uint32_t depth = kDepth, ibv_cq* cq = nullptr) const;  // By default on the one CQ.
  void connect(ibv_qp* qp, std::uint32_t peer_number) const;
  std::vector<ibv_qp*> connect_qps(const ProcessPair& pair, std::size_t count) const;

  ibv_wc await_completion() const;

 private:
  ibv_context* context_;
  ibv_pd* pd_;
  ibv_cq* cq_;
};

ibv_wc await_completion(ibv_cq* cq);

struct RemoteBuffer {
  std::uint64_t address;
  std::uint32_t rkey;
};

// A completion's wr_id is the address of the bytes. A fetch-and-add adds 1.
void post_request(ibv_qp* qp, ibv_wr_opcode opcode, const ibv_mr* mr, std::span<char> bytes, RemoteBuffer remote,
                  bool is_signalled);
inline void post_send(ibv_qp* qp, const ibv_mr* mr, std::span<char> bytes) {
  post_request(qp, IBV_WR_SEND, mr, bytes, {}, true);
}
void post_receive(ibv_qp* qp, const ibv_mr* mr, std::span<char> bytes);

}  // namespace verbena::bench
