// Random requests on several QPs over a link that drops, doubles, reorders, corrupts and delays.
#include <gtest/gtest.h>

#include "roce/simulator/script.hpp"
#include "support/variables.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;
using shm::Counter;
using Tally = std::map<std::string, std::uint64_t>;

// How a QP's run ends. After its script it has two more requests, of which the first may be spoiled.
enum class Fate { succeeds, migrates, is_refused, fails_locally, is_abandoned };

roce::Requester::Attributes any_terms(World& world) {
  return {.service = world.one_of({wire::Service::rc, wire::Service::xrc}),
          .path_mtu = static_cast<ibv_mtu>(IBV_MTU_256 + world.below(5)),
          .max_rd_atomic = world.one_of<std::uint8_t>({1, 2, 5, shm::kMaxRdAtomic}),
          .timeout = world.one_of<std::uint8_t>({14, 15, 18})};
}

Weather any_weather(World& world) {
  const auto any_chance = [&] { return world.one_of({0.0, 0.0, 0.002, 0.02, 0.12}); };
  return {.delay = world.one_of<os::Duration>({2us, 50us, 1ms}),
          .time_per_full_packet = world.one_of<os::Duration>({500ns, 4us, 40us}),
          .loss = any_chance(),
          .doubling = any_chance(),
          .corruption = any_chance(),
          .lateness = any_chance(),
          .longest_lateness = world.one_of<os::Duration>({20us, 1ms, 100ms}),
          .is_ipv6 = world.happens(0.5)};
}

// Plays a script on one connection, as a program would, and checks each completion as it comes.
class Player {
 public:
  Player(World& world, Path& path)
      : world_(world),
        terms_(any_terms(world)),
        fate_(world.happens(0.7)
                  ? Fate::succeeds
                  : world.one_of({Fate::migrates, Fate::is_refused, Fate::fails_locally, Fate::is_abandoned})),
        script_(world, terms_, 1 + world.below(80)),
        depth_(world.one_of<std::size_t>({1, 4, 100})),
        first_psn_(world.happens(0.5) ? kMask24 - world.below(100) : world.below(1 << 24)),
        connection_(world, path, terms_, first_psn_, script_.first_memory) {
    connection_.initiator.on_success = [this](const std::string& memory) { on_success(memory); };
    connection_.target.rnr_timer = 1 + world.below(16);
    post_receives(world.one_of<os::Duration>({0us, 100us, 5ms}));
    world.after(world.up_to(100us), [this] { post_requests(); });
    world.after(world.up_to(2ms), [this] { meet_fate(); });
  }

  void check_end(Tally& tally) const {
    const Target& target = connection_.target;
    require(target.effects.size() <= script_.effects.size() &&
                std::equal(target.effects.begin(), target.effects.end(), script_.effects.begin()),
            "the target did not run the requests once each and in order");
    const device::MaybeFault& failure = connection_.initiator.requester.failure();
    const ibv_wc_status status = failure ? failure->error_class.requester : IBV_WC_SUCCESS;
    if (fate_ == Fate::is_abandoned) {
      tally["abandoned midway"] += succeeded_ < posted_ ? 1 : 0;
      return require(!failure, "a request failed");
    }
    require(target.memory == script_.memory, "the target's final memory is wrong");
    require(target.invalidated == script_.invalidated, "the wrong keys were invalidated");
    require(target.refusal.has_value() == (fate_ == Fate::is_refused), "the target refused wrongly, or did not");
    // The target falls silent, so if the NAK or an earlier response is lost, the retries run out.
    if (fate_ == Fate::is_refused && status == IBV_WC_RETRY_EXC_ERR) return void(++tally["refused unheard"]);
    require(succeeded_ == script_.steps.size(), "a request never finished");
    require(status == (fate_ == Fate::is_refused      ? IBV_WC_REM_ACCESS_ERR
                       : fate_ == Fate::fails_locally ? IBV_WC_LOC_PROT_ERR
                                                      : IBV_WC_SUCCESS),
            "the QP ended with the wrong status");
    ++tally[failure ? name_of_failure(status) : "succeeded"];
    tally["migrated"] += connection_.needs_spare_path && connection_.initiator.spare_paths == 0 ? 1 : 0;
    tally["crossed the PSN wrap"] += first_psn_ + succeeded_ > kMask24 ? 1 : 0;
    for (const Script::Step& step : script_.steps) ++tally[step.request.operation->name];
  }

 private:
  static const char* name_of_failure(ibv_wc_status status) {
    return status == IBV_WC_LOC_PROT_ERR ? "failed locally" : "refused";
  }

  void post_receives(os::Duration pace) {
    const std::size_t count = std::min(script_.receives - receives_, pace == 0us ? SIZE_MAX : 1 + world_.below(8));
    connection_.target.receives += count;
    receives_ += count;
    if (receives_ < script_.receives) world_.after(world_.up_to(pace), [this, pace] { post_receives(pace); });
  }

  void post_requests() {
    while (!has_stopped_ && posted_ < script_.steps.size() && posted_ - succeeded_ < depth_) {
      const Script::Step& step = script_.steps[posted_++];
      connection_.post(step.request, step.memory);
      if (posted_ == script_.steps.size()) post_spoiled();
    }
  }

  // Neither the spoiled request nor the good one behind it may have any effect.
  void post_spoiled() {
    if (fate_ != Fate::is_refused && fate_ != Fate::fails_locally) return;
    device::SendRequest spoiled = request_for(world_.one_of({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}), 300);
    if (fate_ == Fate::is_refused) ++spoiled.remote.rkey;
    if (fate_ == Fate::fails_locally) connection_.initiator.unreadable = posted_;
    connection_.post(spoiled, noise(300));
    connection_.post(request_for(IBV_WR_RDMA_WRITE, 8), noise(8));
  }

  void meet_fate() {
    if (fate_ == Fate::migrates) {
      connection_.needs_spare_path = true;
      connection_.initiator.spare_paths = 1;
    } else if (fate_ == Fate::is_abandoned) {
      has_stopped_ = true;
      connection_.cancel();
    }
  }

  void on_success(const std::string& memory) {
    require(!has_stopped_ && succeeded_ < script_.steps.size(), "a request succeeded that should not have");
    const Script::Step& step = script_.steps[succeeded_++];
    require(connection_.target.effects.size() >= step.effects_after, "a request finished before it had run");
    require(memory == step.memory_after, "a READ or atomic brought the wrong bytes");
    world_.after(world_.up_to(10us), [this] { post_requests(); });
  }

  World& world_;
  roce::Requester::Attributes terms_;
  Fate fate_;
  Script script_;
  std::size_t depth_;
  std::uint32_t first_psn_;
  Connection connection_;
  std::size_t posted_ = 0;
  std::size_t succeeded_ = 0;
  std::size_t receives_ = 0;
  bool has_stopped_ = false;
};

constexpr std::pair<const char*, Counter> kTalliedCounters[] = {
    {"packets", Counter::packets_sent},
    {"packets lost", Counter::dropped_on_purpose},
    {"packets lost to a full socket", Counter::dropped_socket_full},
    {"packets corrupted", Counter::dropped_icrc},
    {"duplicate requests", Counter::duplicate_requests},
    {"stale responses", Counter::dropped_stale_response},
    {"missed responses", Counter::responses_missed},
    {"sequence NAKs", Counter::sequence_naks_received},
    {"RNR NAKs", Counter::rnr_naks_received},
    {"probes", Counter::probes},
    {"time-outs", Counter::timeouts},
};

void simulate(std::uint64_t seed, Tally& tally) {
  World world{seed};
  const auto any_inbox = [&] {
    const auto capacity = world.one_of<std::size_t>({40 << 10, Inbox::kLinuxDefault, 4 << 20});
    return Inbox{world, capacity, world.one_of<os::Duration>({1us, 10us})};
  };
  Inbox near = any_inbox(), far = any_inbox();
  Path path{{world, any_weather(world), far}, {world, any_weather(world), near}};
  if (world.happens(0.3)) {
    world.after(world.up_to(2ms), [&] { world.one_of({&path.there, &path.back})->cut_for(world.up_to(150ms)); });
  }
  std::deque<Player> players;
  for (std::uint64_t count = 1 + world.below(4); count != 0; --count) players.emplace_back(world, path);

  require(world.run_for(10min), "the QPs never came to rest");
  for (const Player& player : players) player.check_end(tally);
  require(path.congestion.in_flight() == 0, "part of the window is lost for good");
  for (const auto& [name, counter] : kTalliedCounters) tally[name] += world.counters[counter];
}

TEST(Simulation, RunsEachRequestOnceAndInOrder) {
  const std::uint64_t first = number_in("TEST_SEED", 1);
  const std::uint64_t count = number_in("TEST_SEEDS", std::getenv("TEST_SEED") != nullptr ? 1 : 300);
  Tally tally;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    ASSERT_NO_THROW(simulate(seed, tally)) << "replay it with TEST_SEED=" << seed;
  }
  for (const auto& [what, times] : tally) std::printf("%10s %s\n", std::to_string(times).c_str(), what.c_str());
  if (count < 300) return;
  constexpr std::size_t kOperations = 9, kEndings = 7;
  EXPECT_EQ(std::ranges::count_if(tally, [](const auto& entry) { return entry.second != 0; }),
            kOperations + kEndings + std::size(kTalliedCounters))
      << "the runs never met some case";
}

TEST(Simulation, ReplaysASeedExactly) {
  Tally once, again;
  for (std::uint64_t seed = 1; seed <= 5; ++seed) simulate(seed, once), simulate(seed, again);
  EXPECT_EQ(once, again);
}

}  // namespace
}  // namespace verbena::test
