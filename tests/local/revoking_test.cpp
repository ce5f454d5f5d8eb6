// Once a call that takes access away has returned, no byte lands, whatever the requester was in the middle of.
#include "local/ways.hpp"

namespace verbena::test {
namespace {

enum class Call { deregister, change_rights, destroy_qp, reset_qp, invalidate_window, deallocate_window };
constexpr std::array kCalls{Call::deregister, Call::change_rights,     Call::destroy_qp,
                            Call::reset_qp,   Call::invalidate_window, Call::deallocate_window};
constexpr std::size_t kStreamed = 2 * kMiB;
constexpr Pattern kAfterwards{99'999};

struct Access {
  ibv_qp* qp;
  ibv_mr* mr;
  ibv_mw* window;
  std::uint32_t rkey;
};

Access grant(const End& end, Call call) {
  const Region region = end.register_memory(0, kStreamed);
  if (call != Call::invalidate_window && call != Call::deallocate_window) return {end.qp, region.mr, {}, region.rkey};
  return end.run([qp = end.qp, region](Node& node) {
    ibv_mw* window = node.keep(ibv_alloc_mw(node.pd.get(), IBV_MW_TYPE_2));
    const std::uint32_t rkey = ibv_inc_rkey(window->rkey);
    const ibv_mw_bind_info range{region.mr, region.address, kStreamed, kRemoteAccess};
    EXPECT_EQ(node.perform(qp, {.opcode = IBV_WR_BIND_MW, .rkey = rkey, .window = window, .bind = range}),
              IBV_WC_SUCCESS);
    return Access{qp, region.mr, window, rkey};
  });
}

void take_away(Node& node, const Access& access, Call call) {
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  switch (call) {
    case Call::deregister: return node.destroy(access.mr);
    case Call::change_rights: return must(ibv_rereg_mr(access.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0));
    case Call::destroy_qp: return node.destroy(access.qp);
    case Call::reset_qp: return must(ibv_modify_qp(access.qp, &reset, IBV_QP_STATE));
    case Call::invalidate_window:
      EXPECT_EQ(node.perform(access.qp, {.opcode = IBV_WR_LOCAL_INV, .rkey = access.rkey}), IBV_WC_SUCCESS);
      return;
    case Call::deallocate_window: return node.destroy(access.window);
  }
}

class Revoking : public WayTest {
 protected:
  void revoke_under_a_stream(Call call, bool stop_requester) {
    SCOPED_TRACE(testing::Message{} << "call " << static_cast<int>(call));
    auto [a, b] = unconnected(suited({.size = kStreamed}), &responder, &requester);
    a.path.timeout = 10;
    bring_up(a, b);
    const Access access = grant(b, call);
    Request write = a.request(IBV_WR_RDMA_WRITE, kStreamed);
    write.rkey = access.rkey;
    const auto stream = a.start([qp = a.qp, write](Node& node) { return stream_until_failure(node, qp, write); });
    EXPECT_TRUE(eventually([&] { return b.bytes(0, 8) == a.original(0, 8); }));
    std::this_thread::sleep_for(std::chrono::microseconds{random_() % 500});

    if (stop_requester) requester.stop();
    const auto revoking = b.start([access, call](Node& node) {
      take_away(node, access, call);
      kAfterwards.fill({node.region(), kStreamed});
    });
    if (stop_requester) std::ignore = eventually([&] { return revoking.ready(); }, 5 * kQuiet);
    requester.resume();
    revoking.get();
    const bool of_the_qp = call == Call::destroy_qp || call == Call::reset_qp;
    EXPECT_EQ(stream.get(), of_the_qp ? IBV_WC_RETRY_EXC_ERR : IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(b.is_untouched_but({{0, kAfterwards.bytes(kStreamed)}}));
  }

 private:
  std::mt19937 random_{1};
};

TEST_P(Revoking, StopsALiveStream) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    for (const Call call : kCalls) revoke_under_a_stream(call, false);
  }
}

TEST_P(Revoking, OutwaitsARequesterThatIsStoppedInMidCopy) {
  for (const Call call : kCalls) revoke_under_a_stream(call, true);
}

TEST_P(Revoking, AFlushedReceiveIsNoLongerWrittenTo) {
  for (int attempt = 0; attempt < 5; ++attempt) {
    auto [a, b] = unconnected(suited({.size = kStreamed}), &responder, &requester);
    a.path.timeout = 10;
    bring_up(a, b);
    for (std::uint64_t id = 0; id < 16; ++id) b.receive(id, 0, kStreamed);
    const auto stream = a.start([qp = a.qp, send = a.request(IBV_WR_SEND, kStreamed)](Node& node) {
      return stream_until_failure(node, qp, send);
    });
    b.run([qp = b.qp](Node& node) {
      EXPECT_THAT(next_completion(node.recv_cq.get()), Completes(0));
      ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
      must(ibv_modify_qp(qp, &error, IBV_QP_STATE));
      for (std::uint64_t id = 1; id < 16; ++id) EXPECT_EQ(next_completion(node.recv_cq.get()).wr_id, id);
      kAfterwards.fill({node.region(), kStreamed});
    });
    EXPECT_EQ(stream.get(), IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(b.is_untouched_but({{0, kAfterwards.bytes(kStreamed)}}));
    EXPECT_TRUE(b.is_idle());
  }
}

INSTANTIATE_TEST_SUITE_P(, Revoking, testing::ValuesIn(kWays), RowName{});

}  // namespace
}  // namespace verbena::test
