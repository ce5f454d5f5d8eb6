#include "local/relay_watch.hpp"

#include "report/c_boundary.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kPollsBetweenReviews = 64;
constexpr auto kIdle = 10ms;

// An owner that keeps up with a stream takes each cache line just before the requester writes it.
constexpr auto kGathering = 1000ns;

// A page check is a system call, so a busy requester gets one only this often.
constexpr auto kTrustInPages = 50us;

// A negative time means that the rough clock has jumped.
bool is_within(os::Duration time, os::Duration limit) { return time >= os::Duration{} && time <= limit; }

// Like try_to_lock, on a flag.
class Turn : Immovable {
 public:
  explicit Turn(std::atomic<bool>& flag) : flag_(flag.exchange(true, std::memory_order_acquire) ? nullptr : &flag) {}
  ~Turn() {
    if (flag_ != nullptr) flag_->store(false, std::memory_order_release);
  }
  explicit operator bool() const { return flag_ != nullptr; }

 private:
  std::atomic<bool>* flag_;
};

}  // namespace

RelayWatch::RelayWatch(RelayServer& server, const device::OwnProcess& process, device::AddressSpace& memory,
                       shm::LocalTables& tables)
    : server_(server), process_(process), tables_(tables) {
  for (Watch& watch : watches_) watch.pages.emplace(memory);
}

[[gnu::flatten]] bool RelayWatch::serve() {
  [[gnu::tls_model("initial-exec")]] static thread_local constinit std::uint32_t polls = 0;
  if (++polls % kPollsBetweenReviews == 0) [[unlikely]]
    review();
  return serve_watched(true);
}

bool RelayWatch::serve_watched(bool shares_copies) {
  bool has_found_chunk = false;
  for (std::uint32_t left = watched_.load(std::memory_order_relaxed); left != 0; left &= left - 1) {
    Watch& watch = watches_[std::countr_zero(left)];
    shm::Relay* relay = watch.relay.load(std::memory_order_acquire);
    if (relay == nullptr) continue;
    if (const os::RoughInstant until = watch.gathering_until.load(std::memory_order_relaxed);
        until != os::RoughInstant{}) {
      if (is_within(until - os::RoughClock::now(), kGathering)) continue;
      watch.gathering_until.store({}, std::memory_order_relaxed);
    }
    if (const auto first = RelayServer::find_chunk(*relay)) {
      serve(watch, *relay, *first, shares_copies);
      has_found_chunk = true;
    }
  }
  return has_found_chunk;
}

void RelayWatch::serve(Watch& watch, shm::Relay& relay, std::uint64_t first, bool shares_copies) {
  const Turn turn{watch.is_busy};
  if (!turn || watch.relay.load() != &relay) return;
  const os::RoughInstant now = watch.last_served = os::RoughClock::now();
  if (!is_within(now - watch.pages_checked, kTrustInPages)) {
    watch.pages->forget();
    watch.pages_checked = now;
  }
  if (server_.serve_from(relay, first, *watch.pages, shares_copies))
    watch.gathering_until.store(now + kGathering, std::memory_order_relaxed);
}

void RelayWatch::review() {
  const Turn turn{is_reviewing_};
  if (!turn) return;
  drop_idle_relays();
  if (watched_.load() == 0) process_.tables().watches_relays.store(false);
  if (!tables_.relays_to_watch.empty()) tables_.relays_to_watch.for_each([this](std::uint32_t slot) { add(slot); });
}

void RelayWatch::drop_idle_relays() {
  const os::RoughInstant now = os::RoughClock::now();
  if (is_within(now - last_search_for_idle_, kIdle)) return;
  last_search_for_idle_ = now;
  for (std::uint32_t left = watched_.load(); left != 0; left &= left - 1) {
    Watch& watch = watches_[std::countr_zero(left)];
    if (const Turn turn{watch.is_busy}; turn && !is_within(now - watch.last_served, kIdle)) {
      watch.relay.exchange(nullptr)->is_watched.store(false);
      watched_.fetch_and(~(left & -left));
    }
  }
}

// A relay that finds no place stays in the set until one is free.
void RelayWatch::add(std::uint32_t slot) {
  if (!process_.tables().watches_relays.load()) process_.tables().watches_relays.store(true);
  const auto place = static_cast<std::uint32_t>(std::countr_one(watched_.load()));
  if (place == kMostWatched) return;
  Watch& watch = watches_[place];
  const Turn turn{watch.is_busy};
  if (!turn) return;
  const auto relay = without_exceptions([&] { return process_.view().map<shm::Relay>(shm::relay_offset(slot)); });
  if (relay && !(*relay)->is_watched.exchange(true)) {
    watch.last_served = os::RoughClock::now();
    watch.relay.store(*relay);
    watched_.fetch_or(1U << place);
  }
  tables_.relays_to_watch.erase(slot);
}

}  // namespace verbena::local
