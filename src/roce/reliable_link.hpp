// The RoCEv2 link of an RC or XRC QP: it gives a Requester the QP's memory, the transmit path and timers.
#pragma once

#include "roce/requester.hpp"
#include "roce/wire_context.hpp"

namespace verbena::roce {

class ReliableLink final : public device::Link, WireContext::Sender, Requester::Host {
 public:
  ReliableLink(WireContext& wire_context, device::SendContext& qp, const IpAddress& peer, std::uint32_t dest_qp);
  ~ReliableLink() override;

  void connect() override {}
  void on_modified() override;
  Verdict execute(const SendRequest& request, const device::Buffers& buffers) override;
  bool try_fast_path(const ibv_send_wr& /*wr*/, const std::byte* /*data*/, std::uint32_t /*length*/) override {
    return false;
  }
  void launch() override;
  Verdict take_outcome() override;
  void cancel() override;

 private:
  void on_response(const wire::Packet& packet, wire::Payload payload, os::Instant now) override;
  void on_congestion(os::Instant now) override { destination_->congestion.on_loss(now); }
  void on_time(os::Instant now) override;
  void send_gathered(os::Instant now) override;

  MaybeFault transmit(wire::Packet& packet, const SendRequest& request, Segment payload) override;
  MaybeFault scatter(const SendRequest& request, std::uint32_t offset, wire::Payload bytes) override;
  void wake_at(os::Instant time) override { wire_.wake_at(*this, time); }
  void on_outcome() override;
  bool migrate() override;

  void explain_if_long(const Requester::Wait& wait, os::Instant now);
  MaybeFault use_memory(const SendRequest& request, Segment segment, device::PageCheck::Use use, auto copy);

  WireContext& wire_;
  device::SendContext& qp_;
  const shm::QpRecord& own_;

  // Guarded by the QP's send lock.
  std::vector<const SendRequest*> unlaunched_;
  std::uint32_t outcomes_taken_ = 0;

  std::atomic<std::uint32_t> finished_{0};
  std::atomic<bool> has_failed_{false};

  // Guarded by the WireContext's lock.
  device::PageCheck::For serves_ = device::PageCheck::For::peer;
  Paths paths_;
  std::optional<std::uint64_t> awaited_packet_;
  std::optional<std::uint64_t> warned_packet_;
  os::Instant explain_at_;
  std::shared_ptr<Destination> destination_;
  std::unique_ptr<Requester> requester_;
};

}  // namespace verbena::roce
