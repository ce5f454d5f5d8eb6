// What ib_cm_server.cpp and ib_cm_client.cpp share: a QP with one buffer.
#pragma once

#include <verbena/ib_cm.hpp>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

namespace cm = verbena::ib_cm;

inline constexpr std::uint64_t kEchoService = 0x0200'0000'0000'0007;

inline void check(const cm::Status& status) {
  if (status) return;
  std::fprintf(stderr, "%s: %s\n", status.reason().c_str(), std::strerror(status.code()));
  std::quick_exit(1);
}

template <class T>
T* made(T* object, const char* call) {
  check({object == nullptr ? errno : 0, call});
  return object;
}

class Endpoint {
 public:
  Endpoint() {
    ibv_device** devices = made(ibv_get_device_list(nullptr), "ibv_get_device_list");
    check({devices[0] == nullptr ? ENODEV : 0, "ibv_get_device_list"});
    context_ = made(ibv_open_device(devices[0]), "ibv_open_device");
    ibv_free_device_list(devices);
    pd_ = made(ibv_alloc_pd(context_), "ibv_alloc_pd");
    cq_ = made(ibv_create_cq(context_, 2, nullptr, nullptr, 0), "ibv_create_cq");
    region_ = made(ibv_reg_mr(pd_, buffer_.data(), buffer_.size(), IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
    ibv_qp_init_attr qp{.send_cq = cq_, .recv_cq = cq_, .cap = {1, 1, 1, 1, kMaxText}, .qp_type = IBV_QPT_RC};
    qp_ = made(ibv_create_qp(pd_, &qp), "ibv_create_qp");
  }
  ~Endpoint() {
    ibv_destroy_qp(qp_);
    ibv_dereg_mr(region_);
    ibv_destroy_cq(cq_);
    ibv_dealloc_pd(pd_);
    ibv_close_device(context_);
  }
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  ibv_context* context() const { return context_; }
  std::uint32_t qp_number() const { return qp_->qp_num; }

  // The CM knows every attribute once the peer's REQ or REP has arrived.
  cm::Status connect_qp(const cm::IdRef& id) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      auto attributes = id.qp_attributes(state);
      if (!attributes) return attributes.status();
      if (const int code = ibv_modify_qp(qp_, &attributes->values, attributes->mask)) return {code, "ibv_modify_qp"};
    }
    ibv_sge room{reinterpret_cast<std::uintptr_t>(buffer_.data()), kMaxText, region_->lkey};
    ibv_recv_wr request{.sg_list = &room, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    return {ibv_post_recv(qp_, &request, &refused), "ibv_post_recv"};
  }

  void send(const std::string& text) {
    ibv_sge bytes{reinterpret_cast<std::uintptr_t>(text.data()), static_cast<std::uint32_t>(text.size()), 0};
    ibv_send_wr request{.sg_list = &bytes, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
    ibv_send_wr* refused = nullptr;
    check({ibv_post_send(qp_, &request, &refused), "ibv_post_send"});
  }

  std::string receive() {
    ibv_wc completion{};
    while (ibv_poll_cq(cq_, 1, &completion) == 0) std::this_thread::yield();
    check({completion.status == IBV_WC_SUCCESS ? 0 : EIO, ibv_wc_status_str(completion.status)});
    return {buffer_.data(), completion.byte_len};
  }

 private:
  static constexpr std::uint32_t kMaxText = 64;

  std::array<char, kMaxText> buffer_{};
  ibv_context* context_;
  ibv_pd* pd_;
  ibv_cq* cq_;
  ibv_mr* region_;
  ibv_qp* qp_;
};
