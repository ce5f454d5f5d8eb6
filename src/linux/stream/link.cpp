#include "linux/stream/link.hpp"

#include <bit>

#include "base/cpu.hpp"
#include "linux/stream/global_lock.hpp"

namespace verbena::stream {
namespace {

constexpr auto kSpinForAcknowledgement = std::chrono::microseconds{50};

constexpr std::uint32_t kMostUnsignalled = 16;

constexpr std::uint32_t bit_of(Word word) { return 1U << static_cast<unsigned>(word); }

}  // namespace

Status Link::open(rdma_cm_id* id) {
  {
    const GlobalLock lock;
    VERBENA_TRY_LET(slot, resources_.add(*this));
    key_ = slot.key;
    memory_ = std::move(slot.memory);
  }
  region_ =
      (ibv_reg_mr)(resources_.pd(), memory_.data(), memory_.size(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  VERBENA_TRY(checked("ibv_reg_mr", region_));
  ibv_qp_init_attr attributes{.send_cq = resources_.cq(),
                              .recv_cq = resources_.cq(),
                              .cap = {.max_send_wr = LinkResources::kSendDepth,
                                      .max_recv_wr = kReceiveDepth,
                                      .max_send_sge = 1,
                                      .max_recv_sge = 1,
                                      .max_inline_data = sizeof(std::uint64_t)},
                              .qp_type = IBV_QPT_RC};
  VERBENA_TRY(checked("rdma_create_qp", rdma_create_qp(id, resources_.pd(), &attributes)));
  const GlobalLock lock;
  id_ = id;
  qp_ = id->qp;
  for (std::uint32_t posted = 0; posted < kReceiveDepth; posted += kReceiveBatch) post_receives(kReceiveBatch);
  return {};
}

// The queue pair goes first, so that no request is left that could touch the memory.
Link::~Link() {
  if (!memory_) return;
  if (qp_ != nullptr) {
    GlobalLock lock;
    has_failed_ = true;
    lock.unlock();
    rdma_destroy_qp(id_);
  }
  if (region_ != nullptr) ibv_dereg_mr(region_);
  const GlobalLock lock;
  resources_.remove(key_);
}

PrivateData Link::private_data(std::uint64_t magic, std::uint16_t tcp_port) const {
  PrivateData own{};
  own.magic.set(magic);
  own.address.set(reinterpret_cast<std::uint64_t>(memory_.data()));
  own.rkey.set(region_->rkey);
  own.tcp_port.set(tcp_port);
  return own;
}

void Link::set_peer(const PrivateData& peer) {
  peer_address_ = peer.address.get();
  peer_rkey_ = peer.rkey.get();
}

void Link::set_word(Word word, std::uint64_t value) {
  if (is_leaving_ || std::exchange(words_[static_cast<std::size_t>(word)], value) == value) return;
  dirty_words_ |= bit_of(word);
  if (word != Word::notifications_taken) owes_notification_ = true;
}

// One receive is kept for leave().
bool Link::has_receive_credit(bool is_solicited) const {
  return notifications_sent_ - peer_word(Word::notifications_taken) < kReceiveDepth - (is_solicited ? 0 : 1);
}

void Link::flush() {
  if (has_failed_ || has_left_ || posted_ - completed_ + kLongestChain > LinkResources::kSendDepth) return;
  if (dirty_words_ == 0 && !(owes_notification_ && has_receive_credit(false))) return;
  if (dirty_words_ == 0) dirty_words_ = bit_of(Word::notifications_taken);  // To carry the immediate data.
  post(0, is_leaving_);
  has_left_ = is_leaving_;
}

void Link::write_read_position(std::uint64_t position) {
  pending_read_position_ = position;
  if (has_failed_ || is_leaving_) return;
  if (!can_send()) poll();
  if (!can_send() || !pending_read_position_) return;
  pending_read_position_.reset();
  const std::uint64_t value = htole64(position);
  ibv_sge piece{reinterpret_cast<std::uint64_t>(&value), sizeof value, region_->lkey};
  ibv_send_wr request{.wr_id = std::uint64_t{key_} << 32 | ++posted_,
                      .sg_list = &piece,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_INLINE,
                      .wr = {.rdma = {peer_address_ + kReadPositionOffset, peer_rkey_}}};
  const bool is_awaited = (words_[static_cast<std::size_t>(Word::flags)] & kIsShared) != 0;
  if (is_awaited) last_awaited_ = last_read_position_ = posted_;
  if (is_awaited || posted_ - completed_ >= kMostUnsignalled) request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(qp_, &request, &refused) != 0) fail();
  if (is_awaited) full_fence();
}

void Link::leave() {
  set_flag(kHasLeft);
  is_leaving_ = true;
  flush();
}

void Link::send(std::size_t size) {
  if (dirty_words_ != 0) [[unlikely]]
    post(0, false);
  owes_notification_ = true;
  post(size, false);
  last_send_ = posted_;
}

// With no receive left at the peer, the last WRITE goes without immediate data. Nothing is missed: the peer then has
// notifications to take, and rereads the words after it has returned their credit. If that credit arrives here first,
// the notification is sent then.
void Link::post(std::size_t size, bool is_solicited) {
  const bool notifies = owes_notification_ && has_receive_credit(is_solicited);
  std::array<ibv_send_wr, kLongestChain> chain;
  std::array<ibv_sge, kLongestChain> pieces;
  std::array<std::uint64_t, kWords> values;
  std::uint32_t count = 0;
  const auto append = [&](const void* from, std::size_t length, std::size_t offset, unsigned flags) {
    pieces[count] = {reinterpret_cast<std::uint64_t>(from), static_cast<std::uint32_t>(length), region_->lkey};
    ibv_send_wr& request = chain[count];
    request.wr_id = std::uint64_t{key_} << 32 | ++posted_;
    request.next = &request + 1;
    request.sg_list = &pieces[count++];
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = flags;
    request.imm_data = 0;
    request.wr.rdma = {peer_address_ + offset, peer_rkey_};
  };
  if (size != 0) {
    append(outbound_ring() + sent_ % kRingSize, size, kRingOffset + sent_ % kRingSize, 0);
    sent_ += size;
    if (!notifies) set_word(Word::placed, sent_);
  }
  for (; dirty_words_ != 0; dirty_words_ &= dirty_words_ - 1) {
    const int word = std::countr_zero(dirty_words_);
    values[word] = htole64(words_[word]);
    append(&values[word], sizeof values[word], word * sizeof values[word], IBV_SEND_INLINE);
  }
  if (count == 0) return;
  ibv_send_wr& last = chain[count - 1];
  last.next = nullptr;
  last_awaited_ = posted_;
  last.send_flags |= IBV_SEND_SIGNALED | (notifies && is_solicited ? IBV_SEND_SOLICITED : 0);
  if (notifies) {
    last.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    last.imm_data = htobe32(static_cast<std::uint32_t>(sent_));
    ++notifications_sent_;
    owes_notification_ = false;
  }
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(qp_, chain.data(), &refused) != 0) fail();
  full_fence();  // Each end writes and then reads the other's words, and at least one must see the other's write.
}

void Link::post_receives(std::uint32_t count) {
  std::array<ibv_recv_wr, kReceiveBatch> chain;
  for (std::uint32_t i = 0; i < count; ++i) {
    chain[i] = {.wr_id = std::uint64_t{key_} << 32, .next = i + 1 < count ? &chain[i + 1] : nullptr};
  }
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(qp_, chain.data(), &refused) != 0) fail();
}

void Link::complete(const ibv_wc& completion) {
  resources_.schedule(*this);
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    has_failed_ = true;
    return;
  }
  if ((completion.opcode & IBV_WC_RECV) == 0) {
    completed_ = static_cast<std::uint32_t>(completion.wr_id);
    if (pending_read_position_ && can_send()) write_read_position(*pending_read_position_);
  } else {
    // The immediate data is the low half of the position. WRITEs without it may have advanced that a long way.
    const std::uint64_t known = placed();
    const auto ahead = static_cast<std::int32_t>(be32toh(completion.imm_data) - static_cast<std::uint32_t>(known));
    placed_by_immediate_ = known + std::max(ahead, 0);
    if (ahead > 0) prefetch_to_read(inbound_ring() + known % kRingSize);
    if (++notifications_taken_ % kReceiveBatch != 0 || has_failed_) return;
    post_receives(kReceiveBatch);
    set_word(Word::notifications_taken, notifications_taken_);
  }
  if ((dirty_words_ != 0 || owes_notification_) && !peer_has_left()) flush();
}

bool Link::peer_has_died(short tcp_events) const {
  return (tcp_events & (peer_may_hang_up() ? POLLHUP | POLLERR : tcp::kHungUp)) != 0;
}

bool Link::await_acknowledgement(os::Duration timeout, int fd) {
  poll();
  if (is_acknowledged()) [[likely]]
    return true;
  const os::Instant began = os::Clock::now();
  while (!has_failed_ && !peer_has_left()) {
    const os::Duration waited = os::Clock::now() - began;
    if (waited < kSpinForAcknowledgement) {
      poll();
    } else if (waited > timeout || peer_has_died(tcp::events(fd))) {
      break;
    } else {
      resources_.sleep_unless([this] { return is_acknowledged(); });
    }
    if (is_acknowledged()) return true;
  }
  return false;
}

void Link::fail() {
  if (std::exchange(has_failed_, true) || qp_ == nullptr) return;
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(qp_, &error, IBV_QP_STATE);
  resources_.schedule(*this);
}

}  // namespace verbena::stream
