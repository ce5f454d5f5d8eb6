// A connection's RC queue pair and registered memory: the ring that the peer writes to, a copy of the ring that this
// end writes to, and the control words. It moves bytes and words, and leaves their meaning to Stream. Only open() and
// the destructor are called without the lock.
#pragma once

#include <endian.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <optional>

#include "base/immovable.hpp"
#include "linux/stream/link_resources.hpp"
#include "linux/stream/tcp.hpp"

namespace verbena::stream {

class Connection;

class Link : Immovable {
 public:
  explicit Link(LinkResources& resources) : resources_(resources) {}
  ~Link();

  Status open(rdma_cm_id* id);
  PrivateData private_data(std::uint64_t magic, std::uint16_t tcp_port) const;
  void set_peer(const PrivateData& peer);

  std::uint32_t key() const { return key_; }
  std::uint32_t qp_number() const { return qp_->qp_num; }
  shm::SocketRecord& record() const {
    return *reinterpret_cast<shm::SocketRecord*>(memory_.data() + shm::kSocketRecordOffset);
  }
  std::byte* inbound_ring() const { return memory_.data() + kRingOffset; }
  std::byte* outbound_ring() const { return inbound_ring() + kRingSize; }

  // The words that the peer has written.
  std::uint64_t peer_word(Word word) const { return word_at(static_cast<std::size_t>(word) * sizeof(std::uint64_t)); }
  std::uint64_t peers_read_position() const {
    return std::max(word_at(kReadPositionOffset), peer_word(Word::consumed));
  }
  std::uint64_t placed() const { return std::max(placed_by_immediate_, peer_word(Word::placed)); }
  bool peer_has_left() const { return (peer_word(Word::flags) & kHasLeft) != 0; }
  bool peer_will_reset() const { return (peer_word(Word::flags) & kWillReset) != 0; }
  bool peer_is_shared() const { return (peer_word(Word::flags) & kIsShared) != 0; }
  bool peer_may_hang_up() const { return (peer_word(Word::flags) & (kHasShutDown | kHasLeft)) != 0; }

  // Words go out with the next send() or flush().
  void set_word(Word word, std::uint64_t value);
  void set_flag(std::uint64_t flag) { set_word(Word::flags, words_[static_cast<std::size_t>(Word::flags)] | flag); }
  void flush();
  // The read position is posted at once. await_acknowledgement() waits for it only if this end has set kIsShared.
  void write_read_position(std::uint64_t position);
  bool has_delivered_read_position() const { return !pending_read_position_ && has_completed(last_read_position_); }
  // Posts this end's last words, as a solicited event. So the peer's switch wakes even if its program is not waiting.
  void leave();

  bool can_send() const {
    return !has_failed_ && posted_ - completed_ + 2 * kLongestChain <= LinkResources::kSendDepth;
  }
  // Copies the next `size` bytes of the outbound ring, which do not wrap, to the peer.
  void send(std::size_t size);
  std::uint64_t sent() const { return sent_; }

  void poll() { resources_.poll(); }
  bool is_acknowledged() const { return has_completed(last_awaited_) && dirty_words_ == 0; }
  bool has_delivered_all_bytes() const { return has_completed(last_send_); }
  // Waits until all bytes and words have been acknowledged. Every word that the peer wrote before it could see them has
  // then arrived too. Gives up if the peer has left, or the TCP socket `fd` suggests that it has died.
  bool await_acknowledgement(os::Duration timeout, int fd);
  bool peer_has_died(short tcp_events) const;

  void complete(const ibv_wc& completion);
  bool has_failed() const { return has_failed_; }
  // Stops the queue pair, so that nothing more arrives.
  void fail();

  Connection* connection = nullptr;  // While it carries one.
  bool is_scheduled = false;         // Set by LinkResources.

 private:
  static constexpr std::uint32_t kLongestChain = kWords + 1;

  std::uint64_t word_at(std::size_t offset) const {
    const std::atomic_ref shared{*reinterpret_cast<std::uint64_t*>(memory_.data() + offset)};
    return le64toh(shared.load(std::memory_order_acquire));
  }
  bool has_completed(std::uint32_t request) const { return posted_ - request >= posted_ - completed_; }
  void post(std::size_t size, bool is_solicited);
  bool has_receive_credit(bool is_solicited) const;
  void post_receives(std::uint32_t count);

  LinkResources& resources_;
  rdma_cm_id* id_ = nullptr;
  ibv_qp* qp_ = nullptr;
  ibv_mr* region_ = nullptr;
  os::Mapping memory_;
  std::uint32_t key_ = 0;
  std::uint32_t peer_rkey_ = 0;
  std::uint64_t peer_address_ = 0;

  std::uint64_t sent_ = 0;
  std::optional<std::uint64_t> pending_read_position_;
  std::uint64_t placed_by_immediate_ = 0;
  std::uint64_t notifications_sent_ = 0;
  std::uint64_t notifications_taken_ = 0;
  std::uint32_t posted_ = 0;  // This and the next four count work requests.
  std::uint32_t completed_ = 0;
  std::uint32_t last_send_ = 0;
  std::uint32_t last_awaited_ = 0;
  std::uint32_t last_read_position_ = 0;
  std::uint32_t dirty_words_ = 0;  // A bit for each word.
  bool owes_notification_ = false;
  bool is_leaving_ = false;
  bool has_left_ = false;
  bool has_failed_ = false;
  std::array<std::uint64_t, kWords> words_{};
};

}  // namespace verbena::stream
