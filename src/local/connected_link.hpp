// The local link of an RC, UC or XRC QP. It acts as the peer's adapter: it applies the responder's rules to the peer's
// records, moves the bytes and reports the arrival, all without the peer running.
#pragma once

#include "device/connection_rules.hpp"
#include "local/offered_arrival.hpp"
#include "local/receiver.hpp"
#include "local/transfer.hpp"
#include "local/undelivered_payloads.hpp"
#include "local/write_stream.hpp"

namespace verbena::local {

class ConnectedLink final : public device::Link {
 public:
  ConnectedLink(const device::AddressSpace& memory, Peers& peers, RelayWatch& own_relays, device::SendContext& context);
  ~ConnectedLink() override { give_up_request(); }

  void connect() override;
  Verdict execute(const SendRequest& request, const device::Buffers& buffers) override;
  bool try_fast_path(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) override;
  Verdict take_outcome() override;
  Outcomes outcomes() const override { return arrival_.is_open() ? Outcomes::unawaited : Outcomes::polled; }
  void await_outcomes() override { arrival_.is_open() ? arrival_.settle() : stream_.settle(own_relays_); }
  bool lends_buffers() const override { return transfer_.is_sharing_copy(); }
  bool ask_to_be_woken() override;
  void cancel() override;
  bool peer_can_migrate() override;

 private:
  // Where memory and receives are reached: through the peer's QP, or for XRC through an SRQ of any process.
  struct Destination {
    std::shared_ptr<Peer> peer;
    shm::QueueRef via{shm::QueueId::none(), 0};
    device::KeyScope scope{};  // For rkeys.
    std::optional<Receiver> receiver;
    std::uint32_t srq_number = 0;
  };

  Verdict run(const SendRequest& request, const device::Buffers& buffers);
  Verdict step(const SendRequest& request, const Transfer::Message& message, bool& finished);
  [[gnu::noinline]] Verdict step_through_srq(const SendRequest& request, const Transfer::Message& message,
                                             bool& finished);
  Verdict check_responder(const SendRequest& request);
  Verdict respond(const SendRequest& request, const Transfer::Message& message, bool& finished);
  MaybeFault find_receive(const shm::ReceiveRequest*& receive);
  [[gnu::noinline]] void let_receives_gather();
  bool travels_in_ring(std::uint32_t length, const device::Buffers& remote);
  Verdict publish_arrival(const SendRequest& request, const device::Buffers& payload,
                          const device::Buffers* payload_target);
  std::uint32_t psn_after(std::uint64_t length) const {
    return (context_.next_psn + device::packet_count(length, own_.attr.path_mtu)) & kMask24;
  }
  void forget_request();
  void give_up_request();

  bool is_connection_unchanged() const;
  const shm::KeyRecord* find_write_target(std::uint32_t rkey, std::uint64_t address, std::uint32_t length) const;
  bool fast_write(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length);
  bool fast_send(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length);

  [[gnu::noinline]] bool offer_write(const SendRequest& request, const device::Buffers& buffers);
  Verdict keep_in_flight();
  Verdict take_back(std::uint32_t first_psn);

  [[gnu::noinline]] MaybeFault find_peer();
  [[gnu::noinline]] Verdict revalidate(shm::StateWord status, shm::StateWord own_status);
  MaybeFault select_srq(std::uint32_t srq_number);
  MaybeFault revalidate_srq();
  [[gnu::noinline]] Verdict await_rkey_check(const SendRequest& request, const device::Buffers& remote);
  [[gnu::noinline]] MaybeFault attach_receiver();
  Verdict wait_for_room() const;
  Verdict wait_for_delivery(const Operation& operation) const;
  [[gnu::noinline]] Verdict apply_at_responder(const SendRequest& request, const Verdict& verdict);
  [[gnu::noinline]] Verdict apply_at_requester(const SendRequest& request, Verdict verdict);
  std::uint32_t peer_index() const { return shm::index_of_number(peer_number_); }

  device::SendContext& context_;
  const shm::QpRecord& own_;
  std::shared_ptr<Peer> peer_;  // The process that made the peer's QP.
  shm::QpRecord* responder_ = nullptr;
  std::uint32_t peer_number_ = 0;
  shm::ProcessId self_;
  bool is_xrc_;
  bool is_reliable_;
  bool allows_fast_path_ = false;  // The QPs match, and no check depends on the request.
  enum class RkeyCheck : std::uint8_t { needless, due, asked, done };
  RkeyCheck rkey_check_ = RkeyCheck::needless;  // The state of await_rkey_check for the current request.
  bool is_admitted_ = false;  // The current request has passed the responder's checks and has its receive request.
  // The state words of the responder and of this QP when the two were found to match.
  std::optional<std::pair<shm::StateWord, shm::StateWord>> validated_;
  Destination destination_;
  UndeliveredPayloads undelivered_;
  Transfer transfer_;
  WriteStream stream_;
  OfferedArrival arrival_;
  std::uint32_t psn_of_last_offer_ = 0;
  os::Instant in_flight_since_;  // Zero until an outcome is first missed, and the maximum once that is explained.
  bool is_starved_ = false;      // The last attempt found no receive posted.
  std::optional<os::Instant> receives_ran_out_;
  std::uint64_t word_ = 0;  // The requester's side of an atomic, whose buffer may be missing.

  // What XRC needs of the target QP after the guard on it is released.
  std::uint64_t xrc_domain_ = 0;
  std::uint32_t target_epoch_ = 0;
  std::uint8_t rnr_timer_ = 0;

  const device::AddressSpace& memory_;
  Peers& peers_;
  RelayWatch& own_relays_;
  os::Instant next_search_;
};

}  // namespace verbena::local
