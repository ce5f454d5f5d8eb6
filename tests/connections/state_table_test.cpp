// Every state meets every message, its last deadline, and the destruction of its id.
#include <gmock/gmock.h>

#include <map>

#include "connections/two_hosts.hpp"

namespace verbena::test {
namespace {

using cm::State;
using enum ib_cm::State;
using enum wire::CmAttribute;

// An id in a given state, and the messages that its peer could address to it.
class Subject : public TwoHosts {
 public:
  explicit Subject(State state) {
    reach(state);
    client.take_datagrams();
    server.take_datagrams();
    host().take_events();
  }

  SimulatedHost& host() { return on_server_ ? server : client; }
  cm::Handle id() const { return !on_server_ ? active : passive != cm::Handle::none ? passive : listener; }

  cm::Datagram from_peer(wire::CmAttribute kind) {
    const ib_cm::Path path = on_server_ ? client.path_to(server) : server.path_to(client);
    const bool repeats_lap = kind == wire::CmAttribute::apr || kind == wire::CmAttribute::lap;
    return {
        cm::address_of(path.local), cm::address_of(path.remote), {message(kind), repeats_lap ? lap_transaction_ : 1}};
  }

 private:
  void reach(State state) {
    on_server_ = state == listen || state == sidr_req_received || cm::owes_rep(state) || cm::awaits_rtu(state);
    if (state == listen) return;
    if (state == sidr_req_sent || state == sidr_req_received) return note(to_server(sidr_req()));
    note(to_server(TwoHosts::req()));
    if (state == idle) return note(to_client(ib_cm::Rej{}));
    if (state == mra_req_sent || state == mra_req_received) note(to_client(ib_cm::Mra{}));
    if (cm::awaits_rep(state) || cm::owes_rep(state)) return;
    note(to_client(ib_cm::Rep{.qp_number = kServerQp}));
    if (state == mra_rep_sent || state == mra_rep_received) to_server(ib_cm::Mra{});
    if (cm::awaits_rtu(state) || cm::owes_rtu(state)) return;
    to_server(ib_cm::Rtu{});
    if (cm::awaits_apr(state)) note(to_server(ib_cm::Lap{client.path_to(server, 1)}));
    if (state == mra_lap_received) to_client(ib_cm::Mra{});
    if (cm::owes_apr(state)) note(to_client(ib_cm::Lap{server.path_to(client, 1)}));
    if (state == mra_lap_sent) to_server(ib_cm::Mra{});
    if (state == dreq_sent) client_sends(ib_cm::Dreq{});
    if (state == dreq_received || state == timewait) to_client(ib_cm::Dreq{});
    if (state == timewait) client_sends(ib_cm::Drep{});
  }

  void note(const std::vector<cm::Datagram>& datagrams) {
    const wire::CmPacket& packet = datagrams.at(0).packet;
    const bool from_client = datagrams.at(0).source == SimulatedHost::address(1);
    (from_client ? client_id_ : server_id_) = wire::sender_id(packet.message);
    if (std::holds_alternative<wire::Lap>(packet.message)) lap_transaction_ = packet.transaction_id;
  }

  // A request is the one that made the id, if there was one.
  template <class Wire>
  Wire request(const ib_cm::Message& message) {
    TwoHosts same;
    return std::get<Wire>(same.to_server(message).at(0).packet.message);
  }

  wire::CmMessage message(wire::CmAttribute kind) {
    wire::CommunicationIds ids{};
    ids.local.set(on_server_ ? client_id_ : server_id_);
    ids.remote.set(on_server_ ? server_id() : client_id_);
    wire::BigEndian<3> own_qp{};
    wire::BigEndian<3> peer_qp{};
    own_qp.set(on_server_ ? kServerQp : kClientQp);
    peer_qp.set(on_server_ ? kClientQp : kServerQp);
    switch (kind) {
      case wire::CmAttribute::req: return request<wire::Req>(TwoHosts::req());
      case wire::CmAttribute::sidr_req: return request<wire::SidrReq>(TwoHosts::sidr_req());
      case mra: return mra_for(ids);
      case rej: return wire::Rej{.ids = ids, .reason = {0, wire::kRejectConsumer}};
      case rep: return wire::Rep{.ids = ids, .qp_number = peer_qp};
      case rtu: return wire::Rtu{.ids = ids};
      case dreq: return wire::Dreq{.ids = ids, .remote_qp_number = own_qp};
      case drep: return wire::Drep{.ids = ids};
      case sidr_rep: return wire::SidrRep{.request_id = ids.remote};
      case lap: return lap_for(ids, own_qp);
      case apr: return wire::Apr{.ids = ids};
    }
    give_up("unknown message");
  }

  // The first id of a host follows from its seed, so it is known before the host has sent it.
  static std::uint32_t server_id() { return cm::NumberSource{2, 0}.next_id(); }

  wire::Mra mra_for(const wire::CommunicationIds& ids) {
    const State state = host()->state(id());
    wire::Mra message{.ids = ids};
    message.answered.set(cm::awaits_rep(state)   ? wire::kAnswersReq
                         : cm::awaits_rtu(state) ? wire::kAnswersRep
                                                 : wire::kAnswersOther);
    return message;
  }

  wire::Lap lap_for(const wire::CommunicationIds& ids, wire::BigEndian<3> own_qp) const {
    wire::Lap message{.ids = ids, .remote_qp_number = own_qp};
    message.alternate.ends.local_gid = SimulatedHost::address(on_server_ ? 1 : 2, 1).bytes;
    message.alternate.ends.remote_gid = SimulatedHost::address(on_server_ ? 2 : 1, 1).bytes;
    return message;
  }

  bool on_server_ = false;
  std::uint32_t client_id_ = 0;
  std::uint32_t server_id_ = 0;
  std::uint64_t lap_transaction_ = 1;
};

struct Outcome {
  State state;
  const char* sent = "";
  bool heard = false;
};

Outcome moves_to(State state) { return {state, "", true}; }
Outcome answers(State state, const char* sent) { return {state, sent, false}; }

// What is not listed is dropped. Requests are listed only for the host that has a listener.
const std::map<std::pair<State, wire::CmAttribute>, Outcome> kReactions = {
    {{idle, dreq}, answers(idle, "DREP")},
    {{listen, req}, moves_to(listen)},
    {{listen, sidr_req}, moves_to(listen)},
    {{listen, dreq}, answers(listen, "DREP")},
    {{req_sent, rep}, moves_to(rep_received)},
    {{req_sent, mra}, moves_to(mra_req_received)},
    {{req_sent, rej}, moves_to(idle)},
    {{mra_req_received, rep}, moves_to(rep_received)},
    {{mra_req_received, rej}, moves_to(idle)},
    {{req_received, rej}, moves_to(idle)},
    {{req_received, sidr_req}, moves_to(req_received)},
    {{mra_req_sent, req}, answers(mra_req_sent, "MRA")},
    {{mra_req_sent, rej}, moves_to(idle)},
    {{mra_req_sent, sidr_req}, moves_to(mra_req_sent)},
    {{rep_sent, rtu}, moves_to(established)},
    {{rep_sent, mra}, moves_to(mra_rep_received)},
    {{rep_sent, dreq}, moves_to(dreq_received)},
    {{rep_sent, rej}, moves_to(idle)},
    {{rep_sent, sidr_req}, moves_to(rep_sent)},
    {{mra_rep_received, rtu}, moves_to(established)},
    {{mra_rep_received, dreq}, moves_to(dreq_received)},
    {{mra_rep_received, rej}, moves_to(idle)},
    {{mra_rep_received, sidr_req}, moves_to(mra_rep_received)},
    {{rep_received, rej}, moves_to(timewait)},
    {{mra_rep_sent, rep}, answers(mra_rep_sent, "MRA")},
    {{mra_rep_sent, rej}, moves_to(timewait)},
    {{established, rep}, answers(established, "RTU")},
    {{established, dreq}, moves_to(dreq_received)},
    {{established, rej}, moves_to(timewait)},
    {{established, lap}, moves_to(lap_received)},
    {{lap_sent, rep}, answers(lap_sent, "RTU")},
    {{lap_sent, mra}, moves_to(mra_lap_received)},
    {{lap_sent, apr}, moves_to(established)},
    {{lap_sent, lap}, answers(lap_sent, "APR 3")},
    {{lap_sent, dreq}, moves_to(dreq_received)},
    {{lap_sent, rej}, moves_to(timewait)},
    {{mra_lap_received, rep}, answers(mra_lap_received, "RTU")},
    {{mra_lap_received, apr}, moves_to(established)},
    {{mra_lap_received, lap}, answers(mra_lap_received, "APR 3")},
    {{mra_lap_received, dreq}, moves_to(dreq_received)},
    {{mra_lap_received, rej}, moves_to(timewait)},
    {{lap_received, rep}, answers(lap_received, "RTU")},
    {{lap_received, dreq}, moves_to(dreq_received)},
    {{lap_received, rej}, moves_to(timewait)},
    {{mra_lap_sent, lap}, answers(mra_lap_sent, "MRA")},
    {{mra_lap_sent, dreq}, moves_to(dreq_received)},
    {{mra_lap_sent, rej}, moves_to(timewait)},
    {{dreq_sent, drep}, moves_to(timewait)},
    {{dreq_sent, rej}, moves_to(timewait)},
    {{dreq_sent, dreq}, moves_to(dreq_received)},
    {{dreq_received, drep}, moves_to(timewait)},
    {{timewait, dreq}, answers(timewait, "DREP")},
    {{sidr_req_sent, sidr_rep}, moves_to(idle)},
    {{sidr_req_received, req}, moves_to(sidr_req_received)},
};

class EveryState : public testing::TestWithParam<int> {
 protected:
  static State state() { return static_cast<State>(GetParam()); }

  static void expect(Subject& subject, const Outcome& outcome) {
    EXPECT_STREQ(cm::name_of(subject.host()->state(subject.id())), cm::name_of(outcome.state));
    EXPECT_EQ(names_of(subject.host().take_datagrams()), outcome.sent);
    EXPECT_EQ(subject.host().take_events().size(), outcome.heard ? 1 : 0);
  }
};

TEST_P(EveryState, MeetsEveryMessage) {
  for (const auto kind : {req, mra, rej, rep, rtu, dreq, drep, sidr_req, sidr_rep, lap, apr}) {
    Subject subject{state()};
    ASSERT_EQ(subject.host()->state(subject.id()), state());
    const cm::Datagram datagram = subject.from_peer(kind);
    SCOPED_TRACE(name_of(datagram.packet.message));
    Outcome outcome{state()};
    if (&subject.host() == &subject.client && kind == req) outcome.sent = "REJ 8";
    if (&subject.host() == &subject.client && kind == sidr_req) outcome.sent = "SIDR_REP 1";
    if (const auto listed = kReactions.find({state(), kind}); listed != kReactions.end()) outcome = listed->second;
    subject.host()->on_datagram(datagram, subject.now);
    expect(subject, outcome);
  }
}

const char* teardown_message_in(State state) {
  if (cm::awaits_rep(state)) return "REJ 4";
  if (cm::owes_rep(state) || cm::awaits_rtu(state) || cm::owes_rtu(state)) return "REJ 28";
  if (cm::is_established(state) || state == dreq_sent) return "DREQ";
  if (state == dreq_received) return "DREP";
  return state == sidr_req_received ? "SIDR_REP 2" : "";
}

TEST_P(EveryState, SendsItsTeardownMessageWhenDestroyedAndLeavesNothing) {
  Subject subject{state()};
  SimulatedHost& host = subject.host();
  host->destroy(subject.id(), subject.now);
  EXPECT_EQ(names_of(host.take_datagrams()), state() == dreq_sent ? "" : teardown_message_in(state()));
  const bool peer_may_be_connected = cm::awaits_rtu(state()) || cm::is_established(state()) || state() == dreq_sent;
  EXPECT_EQ(host->deadline().has_value(), peer_may_be_connected);
  while (host->deadline()) {
    subject.expire(host);
    EXPECT_TRUE(subject.heard.empty());
    EXPECT_THAT(names_of(host.take_datagrams()), testing::AnyOf("DREQ", ""));
  }
  subject.server->destroy(subject.listener, subject.now);
  EXPECT_EQ(host->table_entries(), 0);
}

TEST_P(EveryState, KeepsItsTeardownMessageReadyForTheDeathOfItsProcess) {
  Subject subject{state()};
  const std::uint32_t slot = &subject.host() == &subject.client ? 1 : 2;
  const auto teardown_message = subject.host()->teardown_message(cm::NumberSource{slot, 0}.next_id());
  EXPECT_EQ(teardown_message ? name_of(teardown_message->packet.message) : "", teardown_message_in(state()));
}

TEST_P(EveryState, EndsItsWaitIfItHasOne) {
  using Of = ib_cm::Timeout::Of;
  struct Wait {
    const char* repeated;
    Of timeout;
    State afterwards;
  };
  std::optional<Wait> wait;
  if (cm::awaits_rep(state())) wait = {"REQ", Of::req, idle};
  if (cm::awaits_rtu(state())) wait = {"REP", Of::rep, idle};
  if (cm::awaits_apr(state())) wait = {"LAP", Of::lap, established};
  if (state() == dreq_sent) wait = {"DREQ", Of::dreq, timewait};
  if (state() == sidr_req_sent) wait = {"SIDR_REQ", Of::sidr_req, idle};

  Subject subject{state()};
  ASSERT_EQ(subject.host()->deadline().has_value(), wait || state() == timewait);
  if (!wait) return;
  for (int retry = 0; retry < 15; ++retry) {
    subject.expire(subject.host());
    expect(subject, answers(state(), wait->repeated));
  }
  subject.expire(subject.host());
  EXPECT_EQ(subject.only_event<ib_cm::Timeout>().message, wait->timeout);
  expect(subject, {wait->afterwards});
}

TEST_P(EveryState, SendsOnlyWhatItMay) {
  const State s = state();
  const TwoHosts paths;
  const bool on_client = [&] {
    Subject subject{s};
    return &subject.host() == &subject.client;
  }();
  const ib_cm::Path path = on_client ? paths.client.path_to(paths.server) : paths.server.path_to(paths.client);
  const std::vector<std::pair<ib_cm::Message, bool>> messages = {
      {ib_cm::Req{.primary = path}, s == idle},
      {ib_cm::SidrReq{.path = path}, s == idle},
      {ib_cm::Rep{}, cm::owes_rep(s)},
      {ib_cm::Rtu{}, cm::owes_rtu(s)},
      {ib_cm::Rej{}, cm::owes_rep(s) || cm::owes_rtu(s) || cm::awaits_rtu(s)},
      {ib_cm::Mra{}, cm::owes_rep(s) || cm::owes_rtu(s) || cm::owes_apr(s)},
      {ib_cm::Dreq{}, cm::is_established(s)},
      {ib_cm::Drep{}, s == dreq_received},
      {ib_cm::Lap{path}, s == established},
      {ib_cm::Apr{}, cm::owes_apr(s)},
      {ib_cm::SidrRep{}, s == sidr_req_received}};
  for (const auto& [message, allowed] : messages) {
    SCOPED_TRACE(message.index());
    Subject subject{s};
    EXPECT_EQ(static_cast<bool>(subject.host()->send(subject.id(), message, subject.now)), allowed);
    if (allowed) {
      EXPECT_EQ(subject.host().take_datagrams().size(), 1);
    } else {
      expect(subject, {s});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cm, EveryState, testing::Range<int>(0, cm::kStateNames.size()),
                         [](const auto& row) { return cm::kStateNames.at(row.param); });

}  // namespace
}  // namespace verbena::test
