// When callbacks run, and how they and the destruction of ids keep out of each other's way.
#include <atomic>
#include <future>

#include "connections/ib_cm_party.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using ib_cm::Event;
using ib_cm::Id;
using ib_cm::IdRef;

class Callbacks : public testing::Test {
 protected:
  Id id_with(ib_cm::Callback callback) { return value_of(Id::create(peer.context(), std::move(callback))); }
  Id listener_with(ib_cm::RequestCallback on_request) {
    Id listener = id_with([](const IdRef&, const Event&) { return ib_cm::Status{}; });
    must(listener.listen(Party::kService, std::move(on_request)));
    return listener;
  }
  // Has the peer accept a REQ of `id`, whose callback then gets the REP.
  void get_a_rep(const IdRef& id) {
    peer.listen();
    ib_cm::Req req = peer.req();
    req.qp_number = 0x777;
    must(id.send(req));
    peer.accept();
  }

  Party peer;
};

TEST_F(Callbacks, DestroyWaitsForARunningOne) {
  std::promise<void> entered;
  std::atomic<bool> finished = false;
  Id id = id_with([&](const IdRef&, const Event&) {
    entered.set_value();
    std::this_thread::sleep_for(20ms);
    finished = true;
    return ib_cm::Status{};
  });
  get_a_rep(id);
  entered.get_future().wait();
  id.destroy();
  EXPECT_TRUE(finished);
}

TEST_F(Callbacks, MayDestroyTheirOwnId) {
  auto id = std::make_shared<Id>();
  *id = id_with([id](const IdRef& self, const Event&) {
    *id = Id{};
    EXPECT_EQ(self.send(ib_cm::Rtu{}).code(), EBADF);
    return ib_cm::Status{};
  });
  const std::weak_ptr<Id> captured = id;
  const IdRef reference = *id;
  id.reset();
  get_a_rep(reference);
  EXPECT_EQ(peer.expect<ib_cm::Rej>().reason, ib_cm::RejectReason::consumer);
  EXPECT_TRUE(eventually([&] { return captured.expired(); }));
}

TEST_F(Callbacks, DestroyTheirIdByFailing) {
  const Id id = id_with([](const IdRef&, const Event&) { return ib_cm::Status{EIO, "no"}; });
  get_a_rep(id);
  peer.expect<ib_cm::Rej>();
  EXPECT_EQ(id.send(ib_cm::Rtu{}).code(), EBADF);
}

TEST_F(Callbacks, DestroyTheirIdByThrowing) {
  const Id id = id_with([](const IdRef&, const Event&) -> ib_cm::Status { throw std::runtime_error{"no"}; });
  get_a_rep(id);
  peer.expect<ib_cm::Rej>();
}

TEST_F(Callbacks, RefuseARequestByFailingOrByDroppingItsIdAndLeaveTheListener) {
  Id kept;
  int requests = 0;
  const Id listener = listener_with([&](Id id, const Event&) -> ib_cm::Status {
    if (++requests == 1) return {};
    kept = std::move(id);
    return {EIO, "no"};
  });
  for (int attempt = 0; attempt < 2; ++attempt) {
    peer.send(peer.req());
    EXPECT_EQ(peer.expect<ib_cm::Rej>().reason, ib_cm::RejectReason::consumer);
  }
  EXPECT_EQ(listener.state(), ib_cm::State::listen);
}

TEST_F(Callbacks, CanBeReplaced) {
  std::atomic<bool> replacement_ran = false;
  const Id id = id_with([](const IdRef&, const Event&) { return ib_cm::Status{EIO, "the first ran"}; });
  must(id.set_callback([&](const IdRef& self, const Event&) {
    replacement_ran = true;
    return self.send(ib_cm::Rtu{});
  }));
  get_a_rep(id);
  peer.expect<ib_cm::Rtu>();
  EXPECT_TRUE(replacement_ran);
}

TEST_F(Callbacks, HoldUpNeitherTheProtocolNorADestroyedListenersRequests) {
  std::promise<void> entered;
  std::promise<void> released;
  const Id blocker = id_with([&](const IdRef&, const Event&) {
    entered.set_value();
    released.get_future().wait();
    return ib_cm::Status{};
  });
  must(blocker.send(peer.req()));
  entered.get_future().wait();

  Id listener = listener_with([](Id, const Event&) {
    ADD_FAILURE() << "a destroyed listener was called";
    return ib_cm::Status{};
  });
  peer.send(peer.req());
  ib_cm::Req unheard = peer.req();
  unheard.service_id = 1;
  unheard.qp_number = 1;
  Party other;
  other.send(unheard);
  EXPECT_TRUE(eventually([&] { return other.id().state() == ib_cm::State::idle; }));  // So the first REQ has arrived.
  listener.destroy();
  released.set_value();
  EXPECT_EQ(peer.expect<ib_cm::Rej>().reason, ib_cm::RejectReason::consumer);
}

TEST_F(Callbacks, NeverRunAfterDestroyWhateverTheRace) {
  std::vector<Id> accepted;
  const Id listener = listener_with([&](Id id, const Event&) {
    return accepted.emplace_back(std::move(id))
        .send(ib_cm::Rep{.qp_number = 1 + static_cast<std::uint32_t>(accepted.size())});
  });
  const auto churn = [this](std::uint32_t first_qp) {
    for (std::uint32_t round = 0; round < 150; ++round) {
      auto destroyed = std::make_shared<bool>(false);  // Not atomic, so that ThreadSanitizer checks the order.
      const Id id = id_with([destroyed](const IdRef& self, const Event& event) {
        EXPECT_FALSE(*destroyed);
        return self.send(std::holds_alternative<ib_cm::Rep>(event) ? ib_cm::Message{ib_cm::Rtu{}} : ib_cm::Drep{});
      });
      ib_cm::Req req = peer.req();
      req.qp_number = first_qp + round;
      must(id.send(req));
      std::this_thread::sleep_for(round % 10 * 40us);
      id.destroy();
      *destroyed = true;
    }
  };
  const std::jthread one{churn, 0x10000};
  const std::jthread two{churn, 0x20000};
}

}  // namespace
}  // namespace verbena::test
