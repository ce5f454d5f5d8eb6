#include "local/offer_server.hpp"

#include "local/asked_access.hpp"
#include "report/c_boundary.hpp"

namespace verbena::local {
namespace {

using namespace std::chrono_literals;
using shm::OfferRing;

constexpr std::uint32_t kPollsBetweenReviews = 64;
constexpr auto kIdle = 10ms;

// An owner that keeps up with a stream takes each cache line just before the requester writes it.
constexpr auto kGathering = 1000ns;

// A page check is a system call, so a busy requester gets one only this often.
constexpr auto kTrustInPages = 50us;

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

OfferServer::OfferServer(Peers& peers, device::AddressSpace& memory, shm::LocalTables& tables)
    : process_(peers.self()), peers_(peers), tables_(tables) {
  for (Watch& watch : watches_) watch.pages.emplace(memory);
}

bool OfferServer::serve() {
  [[gnu::tls_model("initial-exec")]] static thread_local constinit std::uint32_t polls = 0;
  if (++polls % kPollsBetweenReviews == 0) [[unlikely]]
    review();
  return serve_watched(true);
}

bool OfferServer::serve_watched(bool shares_copies) {
  bool has_found_offer = false;
  for (std::uint32_t left = watched_.load(std::memory_order_relaxed); left != 0; left &= left - 1) {
    Watch& watch = watches_[std::countr_zero(left)];
    OfferRing* ring = watch.ring.load(std::memory_order_acquire);
    if (ring == nullptr) continue;
    if (const os::Instant until = watch.gathering_until.load(std::memory_order_relaxed); until != os::Instant{}) {
      if (os::Clock::now() < until) continue;
      watch.gathering_until.store({}, std::memory_order_relaxed);
    }
    const std::uint64_t next = ring->next.load(std::memory_order_relaxed), number = next >> OfferRing::kNumberShift;
    if (next != number << OfferRing::kNumberShift || !ring->has_offer(number)) continue;
    serve(watch, *ring, number, shares_copies);
    has_found_offer = true;
  }
  return has_found_offer;
}

void OfferServer::serve(Watch& watch, OfferRing& ring, std::uint64_t first, bool shares_copies) {
  const Turn turn{watch.is_busy};
  std::uint64_t next = first << OfferRing::kNumberShift;
  if (!turn || watch.ring.load() != &ring || !ring.next.compare_exchange_strong(next, next | OfferRing::kTaken)) return;
  if (!shares_copies && ring.offer(first).is_shared_copy()) return ring.next.store(next, std::memory_order_release);

  const os::Instant now = watch.last_served = os::Clock::now();
  if (now - watch.pages_checked > kTrustInPages) {
    watch.pages->forget();
    watch.pages_checked = now;
  }
  // Only a stream of WRITEs has more than one offer in the ring, and it says how far it has got.
  const std::uint64_t end = std::max(first + 1, ring.offer(first).is_streamed ? ring.streamed.load() : 0);
  for (std::uint64_t number = first + 1; number < end; ++number) prefetch_to_read(&ring.offer(number));
  std::uint64_t number = first;
  for (std::uint64_t before = end; number != end && number != before;)
    before = std::exchange(number, perform_alike(watch, ring, number, end));
  if (number != first) ring.performed.store(number, std::memory_order_release);
  ring.next.store(number << OfferRing::kNumberShift | (number == end ? 0 : OfferRing::kDeclined),
                  std::memory_order_release);
  if (end - first > 1) watch.gathering_until.store(now + kGathering, std::memory_order_relaxed);
}

// Performs the offers that one guard covers. Returns the number of the first that it has not performed.
std::uint64_t OfferServer::perform_alike(Watch& watch, OfferRing& ring, std::uint64_t first, std::uint64_t end) {
  const shm::QueueId queue = ring.offer(first).via.queue;
  const std::uint32_t key = ring.offer(first).key;
  const device::HazardGuard guard{process_.responder_accessor(), queue, shm::key_index(key)};
  std::uint64_t number = first;
  for (; number != end; ++number) {
    shm::Offer& offer = ring.offer(number);
    if (offer.via.queue != queue || offer.key != key || !perform(watch, ring, offer)) break;
  }
  return number;
}

// Whatever is unusual is declined, and the requester's own path then explains it.
inline bool OfferServer::perform(Watch& watch, OfferRing& ring, shm::Offer& offer) {
  shm::Access access{offer.kind};
  device::Buffer memory{offer.address, offer.length, offer.key};
  if (!is_still_allowed(process_.view(), offer.via, access, memory) || !memory.record->needs_no_page_check())
    return false;
  if (offer.is_shared_copy()) return share_copy(offer, ring.unclaimed);
  if (!watch.pages->is_usable(memory, use_of(access), true)) return false;
  std::byte* bytes = offer.bytes.data();
  if (access.is_atomic()) {
    access = {offer.kind, offer.operands.compare_add, offer.operands.swap};
    bytes = offer.operands.word.data();
  }
  access.perform(memory.data(), access.returns_data() ? ring.answer.data() : bytes, offer.length);
  return true;
}

// Here this process is an accessor of the requester, which may be taking back its QP or its buffer.
bool OfferServer::share_copy(const shm::Offer& offer, shm::UnclaimedBytes& unclaimed) {
  const shm::Offer::SharedCopy& copy = offer.copy;
  const auto found = peers_.find(copy.requester.slot());
  if (!found || (*found)->presence().id != copy.requester) return false;
  Peer& requester = **found;
  const device::HazardGuard guard{requester.accessor(), copy.queue.queue, shm::key_index(copy.lkey)};
  const shm::StateWord status = requester.view().status_of(copy.queue.queue);
  const shm::KeyRecord& region = requester.view().keys()[shm::key_index(copy.lkey)];
  if (status.epoch != copy.queue.epoch || status.state != IBV_QPS_RTS || region.lkey.load() != copy.lkey) return false;

  const bool reads_requester = offer.kind == shm::Access::Kind::write;
  for (shm::UnclaimedBytes::Range piece; (piece = unclaimed.take(shm::UnclaimedBytes::Side::back)).size() != 0;) {
    const device::Buffer there{copy.address + piece.begin, piece.size(), copy.lkey, &region};
    auto* here = reinterpret_cast<std::byte*>(offer.address + piece.begin);
    if (!is_copied(requester.private_memory().copy(reads_requester, there, here, false))) return false;
  }
  return true;
}

void OfferServer::review() {
  const Turn turn{is_reviewing_};
  if (!turn) return;
  stop_watching_idle_rings();
  if (watched_.load() == 0) process_.tables().has_offer_rings.store(false);
  if (!tables_.offer_rings_to_watch.empty())
    tables_.offer_rings_to_watch.for_each([this](std::uint32_t slot) { watch(slot); });
}

void OfferServer::stop_watching_idle_rings() {
  const os::Instant now = os::coarse_now();
  if (std::exchange(last_search_for_idle_, now) == now) return;
  for (std::uint32_t left = watched_.load(); left != 0; left &= left - 1) {
    Watch& watch = watches_[std::countr_zero(left)];
    if (const Turn turn{watch.is_busy}; turn && now - watch.last_served > kIdle) {
      watch.ring.exchange(nullptr)->is_watched.store(false);
      watched_.fetch_and(~(left & -left));
    }
  }
}

// A ring that finds no place stays in the set until one is free.
void OfferServer::watch(std::uint32_t slot) {
  if (!process_.tables().has_offer_rings.load()) process_.tables().has_offer_rings.store(true);
  const auto place = static_cast<std::uint32_t>(std::countr_one(watched_.load()));
  if (place == kMostWatched) return;
  Watch& watch = watches_[place];
  const Turn turn{watch.is_busy};
  if (!turn) return;
  const auto ring = without_exceptions([&] { return process_.view().map<OfferRing>(shm::offer_ring_offset(slot)); });
  if (ring && !(*ring)->is_watched.exchange(true)) {
    watch.last_served = os::Clock::now();
    watch.ring.store(*ring);
    watched_.fetch_or(1U << place);
  }
  tables_.offer_rings_to_watch.erase(slot);
}

}  // namespace verbena::local
