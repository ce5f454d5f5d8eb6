// An id's path and MTU: made from its addresses, given by the program, or taken from the peer's REQ.
#pragma once

#include "rdmacm/addresses.hpp"

namespace verbena::rdmacm {

inline constexpr std::uint8_t kPrimaryPathFlags =
    IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;

class Route {
 public:
  const ib_cm::Path& path() const { return path_; }
  ibv_mtu mtu() const { return mtu_; }

  void resolve(const Addresses& addresses, const cm::Adapter& adapter) {
    path_ = {.local = cm::gid_of(addresses.source.address),
             .remote = cm::gid_of(addresses.destination.address),
             .flow_label = adapter.is_on_ethernet() ? flow_label_of(addresses.source, addresses.destination) : 0,
             .traffic_class = type_of_service,
             .hop_limit = addresses.hop_limit};
    // A time-out of 0 is not passed on to the peer: it turns only this end's timer off.
    if (const std::uint8_t timeout = ack_timeout.value_or(0)) path_.ack_timeout = std::min(timeout, kMaxAckTimeout);
    mtu_ = adapter.mtu();
  }

  Status set(const ibv_path_record& record, const cm::Adapter& adapter) {
    const int code = record.mtu & 0x3f;
    if (code < IBV_MTU_256 || code > adapter.mtu())
      return Error{EINVAL, "the path's MTU code, {}, is not usable", code};
    const std::uint32_t label_and_hops = big_endian32(record.flowlabel_hoplimit);
    path_ = {.local = record.sgid,
             .remote = record.dgid,
             .flow_label = (label_and_hops >> 8) & IB_GRH_FLOWLABEL_MASK,
             .traffic_class = record.tclass,
             .hop_limit = static_cast<std::uint8_t>(label_and_hops),
             .service_level = static_cast<std::uint8_t>(big_endian16(record.qosclass_sl) & 0xf),
             .ack_timeout = std::min<std::uint8_t>((record.packetlifetime & 0x3f) + 1, kMaxAckTimeout)};
    mtu_ = static_cast<ibv_mtu>(code);
    return {};
  }

  void take_from(const ib_cm::Req& req, const cm::Adapter& adapter) {
    path_ = req.primary;
    mtu_ = req.mtu;
    if (adapter.is_on_ethernet()) path_.hop_limit = UINT8_MAX;  // Linux ignores the requester's there.
  }

  // Makes `route` point to a path record that lives here.
  void store(rdma_route& route, const cm::Adapter& adapter) {
    constexpr std::uint8_t kSelectorExactly = 2;
    record_ = {.dgid = path_.remote,
               .sgid = path_.local,
               .dlid = big_endian16(adapter.lid),
               .slid = big_endian16(adapter.lid),
               .flow_label = big_endian32(path_.flow_label),
               .hop_limit = path_.hop_limit,
               .traffic_class = path_.traffic_class,
               .reversible = 1,
               .numb_path = 1,
               .pkey = big_endian16(config::kDefaultPkey),
               .sl = path_.service_level,
               .mtu_selector = kSelectorExactly,
               .mtu = static_cast<std::uint8_t>(mtu_),
               .rate_selector = kSelectorExactly,
               .packet_life_time_selector = kSelectorExactly,
               .packet_life_time = static_cast<std::uint8_t>(std::max(path_.ack_timeout - 1, 0)),
               .preference = kPrimaryPathFlags};
    route.path_rec = &record_;
    route.num_paths = 1;
  }

  // RDMA_OPTION_ID_TOS and RDMA_OPTION_ID_ACK_TIMEOUT.
  std::uint8_t type_of_service = 0;
  std::optional<std::uint8_t> ack_timeout;

 private:
  static constexpr std::uint8_t kMaxAckTimeout = 31;

  // Both ends' packets carry it, and it chooses their UDP source port.
  static std::uint32_t flow_label_of(const CmAddress& source, const CmAddress& destination) {
    const std::uint32_t chosen = source.flow_info & IB_GRH_FLOWLABEL_MASK;
    return chosen != 0 ? chosen : (source.port * 31U + destination.port) & IB_GRH_FLOWLABEL_MASK;
  }

  ib_cm::Path path_;
  ibv_mtu mtu_{};
  ibv_sa_path_rec record_{};
};

}  // namespace verbena::rdmacm
