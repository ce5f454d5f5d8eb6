// Two processes and their verbs objects, for the benchmarks that are written on the verbs.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace verbena::bench {

// Forks into two pinned processes, joined by a socket. The second never leaves the scope of this object.
class ProcessPair {
 public:
  ProcessPair();
  ~ProcessPair();  // Waits until both are done.
  ProcessPair(const ProcessPair&) = delete;
  ProcessPair& operator=(const ProcessPair&) = delete;

  bool is_first() const { return child_ != 0; }
  std::uint32_t exchange(std::uint32_t own) const;
  void meet() const { exchange(0); }

 private:
  int child_ = 0;
  int socket_ = -1;
};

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

// A completion's wr_id is the address of the bytes.
void post_send(ibv_qp* qp, const ibv_mr* mr, std::span<char> bytes);
void post_receive(ibv_qp* qp, const ibv_mr* mr, std::span<char> bytes);

}  // namespace verbena::bench
