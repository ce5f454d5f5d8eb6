#include "sysfs/port_counters.hpp"

namespace verbena::sysfs {

std::vector<PortCounter> list_port_counters(const fabric::protocol::PortCounters& counted, bool is_networked) {
  using shm::Counter;
  constexpr std::uint64_t kWordSize = 4;  // InfiniBand counts data in words.
  const shm::Traffic& traffic = counted.traffic;
  const auto volume = [&](Counter on_wire, std::uint64_t in_memory) {
    return is_networked ? traffic[on_wire] : in_memory;
  };
  return {{"counters/port_xmit_data", volume(Counter::bytes_sent, traffic.request_bytes) / kWordSize},
          {"counters/port_rcv_data", volume(Counter::bytes_received, traffic.request_bytes) / kWordSize},
          {"counters/port_xmit_packets", volume(Counter::packets_sent, traffic.requests)},
          {"counters/port_rcv_packets", volume(Counter::packets_received, traffic.requests)},
          {"counters/port_xmit_discards", traffic[Counter::dropped_send_error]},
          {"counters/port_rcv_errors", traffic[Counter::dropped_malformed] + traffic[Counter::dropped_icrc]},
          {"counters/port_rcv_constraint_errors", traffic[Counter::dropped_pkey]},
          {"counters/excessive_buffer_overrun_errors", traffic[Counter::dropped_socket_full]},
          {"counters/link_downed", counted.link_downs},
          // These happen only to cables, switches and subnet managers.
          {"counters/symbol_error", 0},
          {"counters/link_error_recovery", 0},
          {"counters/local_link_integrity_errors", 0},
          {"counters/port_rcv_remote_physical_errors", 0},
          {"counters/port_rcv_switch_relay_errors", 0},
          {"counters/port_xmit_constraint_errors", 0},
          {"counters/port_xmit_wait", 0},
          {"counters/VL15_dropped", 0},
          {"hw_counters/out_of_buffer", traffic[Counter::rnr_naks_sent] + traffic[Counter::dropped_no_receive] +
                                            traffic.rnr_waits + traffic.dropped_no_receive},
          {"hw_counters/rnr_nak_retry_err", traffic[Counter::rnr_naks_received] + traffic.rnr_waits},
          {"hw_counters/local_ack_timeout_err", traffic[Counter::timeouts] + traffic.unanswered_waits},
          {"hw_counters/duplicate_request", traffic[Counter::duplicate_requests]},
          {"hw_counters/out_of_sequence", traffic[Counter::dropped_out_of_sequence]},
          {"hw_counters/packet_seq_err", traffic[Counter::sequence_naks_received]},
          {"hw_counters/implied_nak_seq_err", traffic[Counter::responses_missed]},
          {"hw_counters/np_ecn_marked_roce_packets", traffic[Counter::congestion_marks]},
          {"hw_counters/np_cnp_sent", traffic[Counter::congestion_notifications_sent]},
          {"hw_counters/rp_cnp_handled", traffic[Counter::congestion_notifications]},
          {"hw_counters/rx_icrc_encapsulated", traffic[Counter::dropped_icrc]}};
}

}  // namespace verbena::sysfs
