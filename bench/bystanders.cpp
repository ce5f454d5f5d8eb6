// What a call costs beside NUMBER objects that have no part in it. Written on the public verbs alone, in seconds.
#include <fcntl.h>

#include <ctime>
#include <thread>

#include "endpoint.hpp"
#include "measuring.hpp"

namespace verbena::bench {
namespace {

using namespace std::chrono_literals;

// One process whose QPs are each connected to themselves, and one small message.
struct Loopback : Endpoint {
  ibv_cq* new_cq(ibv_comp_channel* channel = nullptr, int entries = 4) const {
    return made(ibv_create_cq(context(), entries, nullptr, channel, 0), "ibv_create_cq");
  }
  ibv_qp* new_qp(ibv_cq* cq) const {
    ibv_qp* qp = create_qp(1, cq);
    connect(qp, qp->qp_num);
    return qp;
  }
  void exchange_on(ibv_qp* qp) const {
    post_receive(qp, mr, message);
    post_send(qp, mr, message);
    for (int completions = 0; completions < 2; ++completions) bench::await_completion(qp->send_cq);
  }
  void add_used_cqs(std::size_t count, ibv_comp_channel* channel = nullptr) const {
    for (; count != 0; --count) exchange_on(new_qp(new_cq(channel)));
  }
  // Each has a SEND for which no receive is ever posted.
  void add_waiting_qps(std::size_t count) const {
    for (ibv_cq* cq = new_cq(); count != 0; --count) post_send(new_qp(cq), mr, message);
  }

  std::span<char> message{touched_pages(8), 8};
  const ibv_mr* mr = register_memory(message.data(), message.size());
};

double deregistration_time(std::size_t idle_cqs) {
  const Loopback host;
  host.add_used_cqs(idle_cqs);
  return mean_time([&] { require(ibv_dereg_mr(host.register_memory(host.message.data(), 8)) == 0, "ibv_dereg_mr"); });
}

double empty_poll_time(std::size_t waiting_qps) {
  const Loopback host;
  host.add_waiting_qps(waiting_qps);
  std::this_thread::sleep_for(200ms);
  ibv_wc completion;
  return mean_time([&, cq = host.new_cq()] { require(ibv_poll_cq(cq, 1, &completion) == 0, "an empty poll"); });
}

// The processor time of one second of sleep. One QP waits even when `waiting_qps` is 0.
double sleeping_processor_time(std::size_t waiting_qps) {
  const Loopback host;
  host.add_waiting_qps(waiting_qps + 1);
  std::this_thread::sleep_for(2s);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(1s);
  return static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
}

// The time to arm a CQ, send, poll one of the two completions, take the event and poll the other.
double event_time(std::size_t other_cqs) {
  const Loopback host;
  ibv_comp_channel* channel = made(ibv_create_comp_channel(host.context()), "ibv_create_comp_channel");
  host.add_used_cqs(other_cqs, channel);
  ibv_cq* cq = host.new_cq(channel);
  ibv_qp* qp = host.new_qp(cq);
  return mean_time([&] {
    require(ibv_req_notify_cq(cq, 0) == 0, "ibv_req_notify_cq");
    post_receive(qp, host.mr, host.message);
    post_send(qp, host.mr, host.message);
    await_completion(cq);
    void* context = nullptr;
    require(ibv_get_cq_event(channel, &cq, &context) == 0, "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    await_completion(cq);
  });
}

double first_message_time(std::size_t used_cqs) {
  const Loopback host;
  host.add_used_cqs(used_cqs + 1);
  std::vector<ibv_qp*> qps(200);
  for (ibv_qp*& qp : qps) qp = host.new_qp(host.new_cq());
  const auto start = Clock::now();
  for (ibv_qp* qp : qps) host.exchange_on(qp);
  return seconds_since(start) / static_cast<double>(qps.size());
}

// The time to create and destroy a QP, beside as many XRC targets as there are unpolled completions in its CQ.
double qp_life_time(std::size_t count) {
  const Loopback host;
  ibv_xrcd_init_attr domain{
      .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1, .oflags = O_CREAT};
  ibv_qp_init_attr_ex target{.qp_type = IBV_QPT_XRC_RECV,
                             .comp_mask = IBV_QP_INIT_ATTR_XRCD,
                             .xrcd = made(ibv_open_xrcd(host.context(), &domain), "ibv_open_xrcd")};
  ibv_cq* cq = host.new_cq(nullptr, static_cast<int>(count) + 1);
  ibv_qp* failed = host.create_qp(count + 1, cq);
  host.connect(failed, failed->qp_num);
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  require(ibv_modify_qp(failed, &error, IBV_QP_STATE) == 0, "ibv_modify_qp");
  for (; count != 0; --count) {
    made(ibv_create_qp_ex(host.context(), &target), "ibv_create_qp_ex");
    post_receive(failed, host.mr, host.message);
  }
  return mean_time([&] { require(ibv_destroy_qp(host.create_qp(1, cq)) == 0, "ibv_destroy_qp"); });
}

// The time to send a datagram to a QP number that no process has. The numbers take turns.
double absent_datagram_time(std::size_t other_destinations) {
  const Loopback host;
  ibv_cq* cq = host.new_cq();
  ibv_qp_init_attr wanted{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
  ibv_qp* qp = made(ibv_create_qp(host.mr->pd, &wanted), "ibv_create_qp");
  for (const auto& [state, mask] :
       {std::pair<ibv_qp_state, int>{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
        {IBV_QPS_RTR, 0},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN}}) {
    ibv_qp_attr to{.qp_state = state, .port_num = 1};
    require(ibv_modify_qp(qp, &to, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
  }
  ibv_ah_attr address = host.own_address();
  ibv_send_wr request{.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *refused = nullptr;
  request.wr.ud.ah = made(ibv_create_ah(host.mr->pd, &address), "ibv_create_ah");
  const std::uint32_t first = (qp->qp_num & 0x80'0000) ^ 0x80'1000;  // In the other half of the numbers.
  std::size_t sent = 0;
  return mean_time([&] {
    request.wr.ud.remote_qpn = first + sent++ % (other_destinations + 1);
    require(ibv_post_send(qp, &request, &refused) == 0, "ibv_post_send");
    await_completion(cq);
  });
}

// The time for each message, when every QP has one outstanding. There are sixteen QPs beside `more_qps`.
double many_qps_message_time(std::size_t more_qps) {
  const ProcessPair pair;
  const Endpoint endpoint{1 << 15};
  const auto qps = endpoint.connect_qps(pair, more_qps + 16);
  const std::span message{touched_pages(256), 256};
  const ibv_mr* mr = endpoint.register_memory(message.data(), message.size());
  const std::size_t rounds = 50'000 / qps.size();
  const auto post_receives = [&] {
    for (ibv_qp* qp : qps) post_receive(qp, mr, message);
  };
  for (int ahead = 0; ahead < 2; ++ahead) post_receives();
  pair.meet();
  const auto start = Clock::now();
  for (std::size_t round = 0; round < rounds; ++round) {
    if (pair.is_first()) {
      for (ibv_qp* qp : qps) post_send(qp, mr, message);
    }
    for (std::size_t done = 0; done < qps.size(); ++done) endpoint.await_completion();
    if (!pair.is_first()) post_receives();
  }
  return seconds_since(start) / static_cast<double>(rounds * qps.size());
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  return print_measurement({{"deregister", deregistration_time},
                            {"empty-poll", empty_poll_time},
                            {"sleep", sleeping_processor_time},
                            {"event", event_time},
                            {"first-message", first_message_time},
                            {"qp-life", qp_life_time},
                            {"absent-datagram", absent_datagram_time},
                            {"many-qps", many_qps_message_time}},
                           argc, argv);
}
