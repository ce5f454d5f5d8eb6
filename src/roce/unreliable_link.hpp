// The RoCEv2 link of a UC or UD QP. A request has completed once its packets have left.
#pragma once

#include "roce/wire_context.hpp"

namespace verbena::roce {

class UnreliableLink final : public device::Link {
 public:
  // `local_link` is a UD QP's link to the QPs of its own fabric.
  UnreliableLink(WireContext& wire_context, device::SendContext& qp, std::unique_ptr<device::Link> local_link);
  ~UnreliableLink() override;

  void connect() override {}
  void on_modified() override;
  Verdict execute(const SendRequest& request, const device::Buffers& buffers) override;
  bool try_fast_path(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) override;
  void cancel() override;

 private:
  Verdict send_message(const SendRequest& request, const device::Buffers& buffers);
  Verdict send_datagram(const SendRequest& request, const device::Buffers& buffers);
  Verdict send_packet(const Egress& egress, wire::Packet& packet, const device::Buffers& buffers, Segment segment);
  void set_destination(const IpAddress& address, std::uint32_t qp_number);
  void send_marker_if_due(const Egress& egress, const wire::Packet& beside, os::Instant now);

  WireContext& wire_;
  device::SendContext& qp_;
  const shm::QpRecord& own_;
  std::unique_ptr<device::Link> local_link_;
  Paths paths_;
  Throttle* throttle_;                        // Owned by the WireContext.
  std::shared_ptr<Destination> destination_;  // Of the current packet, if that is paced.
  std::uint32_t packets_sent_ = 0;            // Of the current request.
  bool is_paused_ = false;
};

}  // namespace verbena::roce
