// Handles one request packet for a connected QP: it gives a Responder the device's rules, this process's memory and the
// QP's receives. Needs the WireContext's lock.
#pragma once

#include "device/receive_source.hpp"
#include "roce/responder.hpp"
#include "roce/wire_context.hpp"
#include "roce/xrc_claims.hpp"
#include "udp/receiver.hpp"

namespace verbena::roce {

// The QP that a packet is for. Valid only under the hazard guard on it.
struct DestinationQp {
  const std::shared_ptr<shm::ProcessView>& home;  // Another process's only for an XRC target.
  std::uint32_t number;
  shm::QpRecord& record;
  shm::StateWord status;
  device::PageCheck::For reader;  // Who has read the socket: the program's poll, or not.

  // Only for a connected QP.
  Egress egress(const TxPath& tx_path) const {
    return tx_path.connected_egress(record.path().route, number, record.attr.dest_qp_num);
  }
};

class ResponderContext final : Responder::Host {
 public:
  ResponderContext(WireContext& wire_context, XrcClaims& xrc_claims, const DestinationQp& qp,
                   shm::ResponderRecord::State& state, const udp::Received& received);

  // `batch` is the same for packets that were taken from a socket together.
  void take(std::uint64_t batch);

 private:
  void respond(wire::Packet& packet) override;
  void acknowledge(wire::Packet& packet, bool is_due) override;
  MaybeFault admit(const SendRequest& request, bool is_repeated) override;
  MaybeFault write(const SendRequest& part, wire::Payload bytes) override;
  MaybeFault respond_with(wire::Packet& packet, const SendRequest& part) override;
  MaybeFault perform_atomic(const SendRequest& request, std::uint64_t& original) override;
  MaybeFault find_receive() override;
  MaybeFault scatter(std::uint32_t offset, wire::Payload bytes) override;
  MaybeFault invalidate(std::uint32_t rkey) override;
  void complete_receive(const SendRequest& request) override;
  void refuse(const SendRequest& request, const Fault& fault) override;
  void explain_drop(const Fault& fault) override;

  bool is_xrc() const { return packet_.service == wire::Service::xrc; }
  Egress egress() const { return qp_.egress(wire_.tx_path()); }
  void enter_xrc_srq();
  MaybeFault check_xrc_srq() const;
  std::uint32_t count_read();
  MaybeFault use_memory(const SendRequest& part, device::PageCheck::Use use, bool goes_on, auto access);
  void deliver(const SendRequest& request, ibv_wc_status status, const Error* reason);
  void keep_claim();

  WireContext& wire_;
  const DeviceParts& device_;
  XrcClaims& xrc_claims_;
  const DestinationQp& qp_;
  shm::ResponderRecord::State& state_;
  const udp::Received& received_;
  const wire::Packet& packet_;
  device::KeyScope scope_;  // For rkeys.

  std::optional<device::HazardGuard> srq_guard_;  // If the packet names an XRC SRQ that it may use.
  std::uint32_t srq_epoch_ = 0;
  std::optional<device::ReceiveSource> source_;
  const shm::ReceiveRequest* receive_ = nullptr;
};

[[gnu::cold]] void report_dropped_packet(const udp::Received& received, const Error& why);

}  // namespace verbena::roce
