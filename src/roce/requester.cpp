#include "roce/requester.hpp"

#include "device/connection_rules.hpp"

namespace verbena::roce {
namespace {

using shm::Counter;

// A request-reply exchange has fewer messages than this unacknowledged, and must never be held back for batching.
constexpr std::size_t kMessagesOfAStream = 3;
constexpr std::size_t kMessagesOfABatch = 32;
constexpr std::uint64_t kBytesOfABatch = 48 << 10;
constexpr std::uint64_t kMostBetweenAckReqs = 64 << 10;
constexpr std::uint64_t kMostPacketsOfADatagram = 64;

}  // namespace

Requester::Requester(Host& host, CongestionWindow& congestion, shm::Counters& counters, std::size_t depth)
    : host_(host), congestion_(congestion), counters_(counters), wqes_(depth) {}

void Requester::start_at(std::uint32_t psn) {
  unacknowledged_ = next_ = never_sent_ = psn;
  jitter_.seed(psn);
}

void Requester::submit(const SendRequest& request) {
  if (failure_) return;
  const std::uint64_t first = wqes_.empty() ? next_ : wqes_.back().end;
  const std::uint64_t packets = device::packet_count(request.length, attributes.path_mtu);
  wqes_.push_back({&request, first, first + packets, end_position_});
  if (overlaps(wqes_.back())) ++overlapping_wqes_;
  end_position_ += request.length + packets * kPacketOverhead;
}

bool Requester::should_gather() const {
  return cursor_ >= kMessagesOfAStream && wqes_.size() - cursor_ < kMessagesOfABatch &&
         end_position_ - position_of(cursor_, next_) < kBytesOfABatch;
}

void Requester::launch(os::Instant now) {
  if (cursor_ < wqes_.size() && !is_probing_) congestion_.wait(*this);
  congestion_.serve(now);
}

void Requester::cancel() {
  wqes_.clear();
  awaited_.clear();
  cursor_ = overlapping_wqes_ = 0;
  unacknowledged_ = next_ = never_sent_;
  end_rnr_wait();
  recharge();
  congestion_.leave(*this);
}

void Requester::fail(const Fault& fault) {
  failure_ = fault;
  cancel();
  host_.on_outcome();
}

inline std::uint64_t Requester::position_of(std::size_t wqe, std::uint64_t number) const {
  if (wqe == wqes_.size()) return end_position_;
  return wqes_[wqe].position + (number - wqes_[wqe].first) * (mtu() + kPacketOverhead);
}

void Requester::recharge() {
  const std::uint64_t charge = is_probing_ ? 0 : position_of(cursor_, next_) - position_of(0, unacknowledged_);
  congestion_.recharge(std::exchange(charged_, charge), charge);
}

void Requester::take_turn(os::Instant now) {
  while (cursor_ < wqes_.size() && !is_probing_ && !is_held_back()) {
    if (!congestion_.has_room() && !is_within_burst()) return congestion_.wait(*this);
    if (!send_next(now)) return;
  }
}

inline bool Requester::is_within_burst() const { return bytes_without_ack_req_ != 0 && congestion_.takes_bursts(); }

// Whether a fence, or the limit on outstanding READs and atomics, holds back the next packet.
inline bool Requester::is_held_back() const {
  if (awaited_.empty() || next_ < never_sent_) return false;
  const Wqe& wqe = wqes_[cursor_];
  return (next_ == wqe.first && (wqe.request->flags & IBV_SEND_FENCE) != 0) ||
         (has_response(wqe) && awaited_.size() >= read_depth());
}

// Never more than the program has posted: it may know that the responder takes fewer than max_rd_atomic.
inline std::size_t Requester::read_depth() const {
  return std::clamp<std::size_t>(overlapping_wqes_, 1,
                                 std::clamp<std::size_t>(attributes.max_rd_atomic, 1, shm::kMaxRdAtomic));
}

// The packet with number `first`, and its payload. A READ asks for the responses up to `end`.
inline std::pair<wire::Packet, Segment> Requester::packet_for(const Wqe& wqe, std::uint64_t first,
                                                              std::uint64_t end) const {
  const SendRequest& request = *wqe.request;
  Segment segment = Segment::of(request.length, first - wqe.first, mtu());
  if (end - first > 1) segment.size = std::min(request.length - segment.offset, (end - first) * mtu());
  wire::Packet packet = packet_of(request, attributes.service, segment);
  packet.psn = first & kMask24;
  return {packet, request.operation->returns_data() ? Segment{} : segment};
}

// False on a fault in the request's memory. The request fails with it once those before it have finished.
bool Requester::send_next(os::Instant now) {
  const Wqe& wqe = wqes_[cursor_];
  const SendRequest& request = *wqe.request;
  const std::uint64_t end = has_response(wqe) ? end_of_awaited(wqe) : next_ + 1;
  auto [packet, segment] = packet_for(wqe, next_, end);
  packet.ack_req = wants_acknowledgement(packet, segment.size);
  if (const MaybeFault fault = host_.transmit(packet, request, segment)) [[unlikely]] {
    if (cursor_ == 0) fail(*fault);
    return false;
  }

  if (next_ < never_sent_) {
    counters_.add(Counter::packets_resent);
  } else {
    if (has_response(wqe)) awaited_.push_back({next_, end});
    if (packet.ack_req && !timed_) timed_.emplace(end - 1, now);
    if (std::exchange(never_sent_, end) == unacknowledged_) restart_timers(now);
  }
  next_ = end;
  if (end == wqe.end) ++cursor_;
  recharge();
  return true;
}

const Requester::Awaited* Requester::awaited_with(std::uint64_t number) const {
  for (std::size_t i = 0; i < awaited_.size(); ++i) {
    if (number < awaited_[i].end) return &awaited_[i];
  }
  return nullptr;
}

// A responder answers a duplicate READ only within the bounds of the original, so those never change.
std::uint64_t Requester::end_of_awaited(const Wqe& wqe) {
  if (const Awaited* awaited = awaited_with(next_)) return awaited->end;
  const std::uint64_t packets =
      std::min(congestion_.window() / std::min<std::size_t>(read_depth(), 2), kLongestWireRead) /
      (mtu() + kPacketOverhead);
  return std::min(wqe.end, next_ + std::max<std::uint64_t>(packets, 1));
}

inline bool Requester::wants_acknowledgement(const wire::Packet& packet, std::uint32_t size) {
  const std::uint64_t charge = size + kPacketOverhead;
  bytes_without_ack_req_ += charge;
  const std::uint64_t datagram =
      std::min(CongestionWindow::kFullDatagram / mtu(), kMostPacketsOfADatagram) * (mtu() + kPacketOverhead);
  const bool ends_burst = congestion_.takes_bursts()
                              ? bytes_without_ack_req_ >= congestion_.datagrams_of_burst() * datagram
                              : bytes_without_ack_req_ >= std::min(congestion_.window() / 4, kMostBetweenAckReqs) ||
                                    congestion_.in_flight() + charge >= congestion_.window();
  const bool wants = packet.is_last || is_probing_ || ends_burst;
  if (wants) bytes_without_ack_req_ = 0;
  return wants;
}

void Requester::go_back() {
  next_ = unacknowledged_;
  cursor_ = 0;
  timed_.reset();
  recharge();
}

void Requester::probe(os::Instant now) {
  is_probing_ = true;
  go_back();
  send_next(now);
}

// Probes with the newest packet: if all has arrived, its answer acknowledges everything, and if not it shows the gap.
// Later probes add the oldest, since a responder that has sent a sequence NAK is silent until the gap is filled. This
// costs little if the responder is only slow.
void Requester::repeat_ends() {
  timed_.reset();
  const Wqe& last = wqes_[cursor_ == wqes_.size() || next_ == wqes_[cursor_].first ? cursor_ - 1 : cursor_];
  // For a READ, repeat all that is awaited: Soft-RoCE answers no duplicate that begins before the last one did.
  const std::uint64_t newest =
      has_response(last) ? std::max(awaited_with(next_ - 1)->first, unacknowledged_) : next_ - 1;
  if (probes_ != 0 && newest != unacknowledged_)
    repeat(wqes_.front(), unacknowledged_, has_response(wqes_.front()) ? awaited_.front().end : unacknowledged_ + 1);
  repeat(last, newest, next_);
}

void Requester::repeat(const Wqe& wqe, std::uint64_t first, std::uint64_t end) {
  auto [packet, payload] = packet_for(wqe, first, end);
  packet.ack_req = true;
  if (!host_.transmit(packet, *wqe.request, payload)) counters_.add(Counter::packets_resent);
}

}  // namespace verbena::roce
