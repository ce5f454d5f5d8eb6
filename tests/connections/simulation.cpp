// Drives both ends of many connections over a lossy link, with programs that dawdle, refuse and destroy ids at random.
//
//   cm_simulation FIRST_SEED SEEDS        Each seed makes 100 connections.
#include <cstdio>
#include <stdexcept>
#include <string>

#include "connections/lossy_network.hpp"

namespace verbena::test {
namespace {

using cm::State;

constexpr int kConnectionsPerSeed = 100;
constexpr std::uint8_t kTimeoutCode = 14;
constexpr os::Duration kTimeout = cm::duration_of(kTimeoutCode);
constexpr std::uint64_t kService = 1;

using Tally = std::map<std::string, std::uint64_t>;

void require(bool condition, const char* rule) {
  if (!condition) throw std::runtime_error{rule};
}

class Simulation {
 public:
  Simulation(std::uint64_t seed, Tally& tally)
      : network_(seed, 3 * kTimeout,
                 [this](int host, const cm::QueuedEvent& queued) { on_queued_event(host, queued); }),
        tally_(tally) {}

  std::uint64_t run() {
    for (const int host : {0, 1}) {
      const End& listener = add(host, machine(host).create());
      require(static_cast<bool>(machine(host).listen(listener.id, kService, SimulatedHost::takes_all)),
              "listen failed");
    }
    for (int count = 0; count < kConnectionsPerSeed; ++count) {
      network_.after(network_.up_to(50 * kTimeout), [this, count] { start(count); });
    }
    network_.run();
    for (const End& end : ends_) require_agreement(end);

    for (End& end : ends_) {
      if (state(end) == State::established && network_.chance(70)) soon(end, ib_cm::Dreq{});
    }
    network_.run();
    for (const End& end : ends_) require_agreement(end);

    for (End& end : ends_) destroy(end);
    network_.run();
    require(machine(0).table_entries() + machine(1).table_entries() == 0,
            "something is left after every id was destroyed");
    return network_.digest();
  }

 private:
  // An id and what its program knows. Its QP number is its place in ends_, plus one.
  struct End {
    int host;
    cm::Handle id;
    std::uint32_t qp;
    std::uint32_t peer_qp = 0;
    bool destroyed = false;
    bool missed_an_apr = false;
    int established = 0;
  };

  cm::Machine& machine(int host) { return *network_.host(host).operator->(); }
  State state(const End& end) { return machine(end.host).state(end.id); }
  End& peer_of(const End& end) { return ends_.at(end.peer_qp - 1); }

  ib_cm::Path path_from(int host, std::uint8_t index) {
    ib_cm::Path path = network_.host(host).path_to(network_.host(1 - host), index);
    path.ack_timeout = 10;
    path.flow_label = network_.below(1 << 20);
    return path;
  }

  End& add(int host, cm::Handle id) {
    End& end = ends_.emplace_back(End{host, id, static_cast<std::uint32_t>(ends_.size() + 1)});
    by_id_[{host, id}] = &end;
    return end;
  }

  End& add_short_lived(int host, cm::Handle id) {
    End& end = add(host, id);
    if (network_.chance(25)) {
      network_.after(network_.up_to(network_.chance(50) ? kTimeout : 20 * kTimeout), [this, &end] { destroy(end); });
    }
    return end;
  }

  void destroy(End& end) {
    if (!end.destroyed) ++tally_[std::string{"destroyed in "} + cm::name_of(state(end))];
    end.destroyed = true;
    machine(end.host).destroy(end.id, network_.now());
  }

  ib_cm::Req req_of(const End& end, std::uint64_t service) {
    return {.service_id = service,
            .primary = path_from(end.host, 0),
            .alternate = network_.chance(20) ? std::optional{path_from(end.host, 1)} : std::nullopt,
            .qp_number = end.qp,
            .responder_resources = static_cast<std::uint8_t>(network_.below(30)),
            .initiator_depth = static_cast<std::uint8_t>(network_.below(30)),
            .remote_response_timeout = kTimeoutCode,
            .local_response_timeout = kTimeoutCode};
  }

  void start(int count) {
    const int host = static_cast<int>(network_.below(2));
    End& end = add_short_lived(host, machine(host).create());
    if (network_.chance(85)) return send(end, req_of(end, network_.chance(97) ? kService : 0));
    start_peer(end, kService + 1 + count);
    network_.after(network_.up_to(4 * kTimeout), [this, host, count] {
      start_peer(add_short_lived(1 - host, machine(1 - host).create()), kService + 1 + count);
    });
    // Lookups share the link and the tables with the connections.
    send(add_short_lived(host, machine(host).create()), ib_cm::SidrReq{kService, path_from(host, 0), kTimeoutCode});
  }

  void start_peer(const End& end, std::uint64_t service) {
    const ib_cm::Req req = req_of(end, service);
    require(
        static_cast<bool>(machine(end.host).send_peer_to_peer(end.id, req, SimulatedHost::takes_all, network_.now())),
        "a peer-to-peer REQ was refused");
  }

  // By now the id may be destroyed or in another state, and then refuses.
  void send(End& end, const ib_cm::Message& message) {
    const bool sent = static_cast<bool>(machine(end.host).send(end.id, message, network_.now()));
    if (sent && std::holds_alternative<ib_cm::Rtu>(message)) on_established(end);
  }

  // A program sometimes takes so long that its peer gives up, unless it has sent an MRA.
  void soon(End& end, const ib_cm::Message& message) {
    const os::Duration delay = network_.up_to(network_.chance(10) ? 20 * kTimeout : kTimeout / 2);
    network_.after(delay, [this, &end, message] { send(end, message); });
  }

  void answer(End& end, const ib_cm::Message& acceptance, const ib_cm::Message& refusal) {
    if (network_.chance(20)) {
      const ib_cm::Mra mra{.service_timeout = kTimeoutCode + 2, .deferred = network_.chance(50)};
      network_.after({}, [this, &end, mra] { send(end, mra); });
    }
    soon(end, network_.chance(90) ? acceptance : refusal);
  }

  void on_established(End& end) {
    require(++end.established == 1, "an id was established twice");
    if (network_.chance(20)) soon(end, ib_cm::Lap{path_from(end.host, 1)});
    if (network_.chance(30)) soon(end, ib_cm::Dreq{});
    if (network_.chance(20)) {  // Its first data overtakes the RTU.
      network_.after({}, [this, &peer = peer_of(end)] { std::ignore = machine(peer.host).establish(peer.id); });
    }
  }

  void on_queued_event(int host, const cm::QueuedEvent& queued) {
    End& end = queued.listener != cm::Handle::none ? add_short_lived(host, queued.id) : *by_id_.at({host, queued.id});
    require(!end.destroyed, "a destroyed id had an event");
    std::visit([&](const auto& event) { ++tally_[on_event(end, event)]; }, queued.event());
  }

  const char* on_event(End& end, const ib_cm::Req& req) {
    end.peer_qp = req.qp_number;
    answer(end, ib_cm::Rep{.qp_number = end.qp, .accepts_alternate = network_.chance(80)}, ib_cm::Rej{});
    return req.service_id == kService ? "REQ" : "peer-to-peer REQ";
  }
  const char* on_event(End& end, const ib_cm::Rep& rep) {
    end.peer_qp = rep.qp_number;
    require(peer_of(end).peer_qp == end.qp, "a REP reached an id whose REQ it does not answer");
    answer(end, ib_cm::Rtu{}, ib_cm::Rej{});
    return "REP";
  }
  const char* on_event(End& end, const ib_cm::Rtu&) { return on_established(end), "RTU"; }
  const char* on_event(End& end, const ib_cm::Established&) { return on_established(end), "established by data"; }
  const char* on_event(End& end, const ib_cm::Dreq&) { return soon(end, ib_cm::Drep{}), "DREQ"; }
  const char* on_event(End& end, const ib_cm::SidrReq&) { return soon(end, ib_cm::SidrRep{}), "SIDR_REQ"; }
  const char* on_event(End& end, const ib_cm::Lap&) {
    answer(end, ib_cm::Apr{}, ib_cm::Apr{.status = ib_cm::AprStatus::rejected});
    return "LAP";
  }
  static const char* on_event(End& end, const ib_cm::Timeout& timeout) {
    if (timeout.message == ib_cm::Timeout::Of::lap) end.missed_an_apr = true;
    constexpr std::array kNames{"REQ timed out", "REP timed out", "DREQ timed out", "LAP timed out",
                                "SIDR_REQ timed out"};
    return kNames.at(static_cast<std::size_t>(timeout.message));
  }
  static const char* on_event(End&, const ib_cm::Rej&) { return "REJ"; }
  static const char* on_event(End&, const ib_cm::Mra&) { return "MRA"; }
  static const char* on_event(End&, const ib_cm::Drep&) { return "DREP"; }
  static const char* on_event(End&, const ib_cm::Apr&) { return "APR"; }
  static const char* on_event(End&, const ib_cm::SidrRep&) { return "SIDR_REP"; }
  static const char* on_event(End&, const ib_cm::TimewaitExit&) { return "end of time-wait"; }

  void require_agreement(const End& end) {
    if (state(end) == State::idle || state(end) == State::listen) return;
    require(state(end) == State::established, "an id has come to rest half-way");
    const End& peer = peer_of(end);
    require(state(peer) == State::established && peer.peer_qp == end.qp, "an id is connected to one that is not");
    const ib_cm::QpAttributes sending = *machine(end.host).qp_attributes(end.id, IBV_QPS_RTS);
    const ib_cm::QpAttributes own = *machine(end.host).qp_attributes(end.id, IBV_QPS_RTR);
    const ib_cm::QpAttributes receiving = *machine(peer.host).qp_attributes(peer.id, IBV_QPS_RTR);
    require(receiving.values.dest_qp_num == end.qp && receiving.values.rq_psn == sending.values.sq_psn &&
                receiving.values.max_dest_rd_atomic == sending.values.max_rd_atomic &&
                receiving.values.ah_attr.grh.flow_label == own.values.ah_attr.grh.flow_label,
            "the two ends have QP attributes that do not match");
    require(end.missed_an_apr || peer.missed_an_apr ||
                (receiving.mask == own.mask &&
                 receiving.values.alt_ah_attr.grh.flow_label == own.values.alt_ah_attr.grh.flow_label),
            "the two ends have different alternate paths");
    ++tally_["ends found in agreement"];
  }

  LossyNetwork network_;
  Tally& tally_;
  std::deque<End> ends_;
  std::map<std::pair<int, cm::Handle>, End*> by_id_;
};

// A run that never met the hard cases shows nothing.
void require_variety(const Tally& tally) {
  for (const char* kind : {"ends found in agreement", "peer-to-peer REQ", "established by data", "REQ timed out",
                           "REP timed out", "DREQ timed out", "APR", "SIDR_REP", "destroyed in REP_SENT"}) {
    if (!tally.contains(kind)) throw std::runtime_error{std::string{"the run never saw this: "} + kind};
  }
}

}  // namespace
}  // namespace verbena::test

int main(int argc, char** argv) {
  using namespace verbena::test;
  if (argc != 3) return std::fputs("usage: cm_simulation FIRST_SEED SEEDS\n", stderr), 2;
  const std::uint64_t first = std::strtoull(argv[1], nullptr, 10);
  const std::uint64_t seeds = std::strtoull(argv[2], nullptr, 10);
  std::uint64_t seed = first;
  Tally tally;
  try {
    Tally scratch;
    require(Simulation{seed, scratch}.run() == Simulation{seed, scratch}.run(), "a seed does not replay");
    for (; seed < first + seeds; ++seed) Simulation{seed, tally}.run();
    seed = first;
    if (seeds >= 20) require_variety(tally);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\nreplay it with: cm_simulation %s 1\n", failure.what(), std::to_string(seed).c_str());
    return 1;
  }
  for (const auto& [kind, count] : tally) std::printf("%9s %s\n", std::to_string(count).c_str(), kind.c_str());
  std::printf("%s connections settled in agreement\n", std::to_string(seeds * kConnectionsPerSeed).c_str());
}
