#include "local/lane_inbox.hpp"

#include "base/report.hpp"
#include "device/completion_queue.hpp"

namespace verbena::local {

void release_lane(const device::ProcessView& view, LocalTables& tables, std::uint32_t index) {
  view.discard(lane_offset(index), kLaneSpacing);
  tables.lanes[index].sender.store(0);
}

LaneInbox::~LaneInbox() {
  for (const Reader& reader : readers_) release_lane(view_, tables_, reader.index);
  for (std::uint32_t top : {unadopted_, new_lanes_.exchange(0)}) {
    while (top != 0) release_lane(view_, tables_, std::exchange(top, tables_.lanes[top - 1].next) - 1);
  }
}

void LaneInbox::adopt_new_lanes() {
  while (unadopted_ != 0 || (unadopted_ = new_lanes_.exchange(0)) != 0) {
    const std::uint32_t index = unadopted_ - 1;
    const auto lane = map_at<Lane>(view_, lane_offset(index));
    if (!lane) return report(Error{0, "completions from a peer have to wait"}, lane.error());
    readers_.push_back({.lane = *lane, .index = index});
    unadopted_ = tables_.lanes[index].next;
  }
}

void LaneInbox::drain(device::CompletionQueue& cq) {
  if ((new_lanes_.load() | unadopted_) != 0) [[unlikely]]
    adopt_new_lanes();
  for (Reader& reader : readers_) {
    if (reader.lane->entry(reader.consumed).stamp.load() == reader.consumed + 1) drain(reader, cq);
    // A drain ends by finding the next entry empty, and should not have to wait for another core to learn that.
    prefetch_to_read(&reader.lane->entry(reader.consumed + 1));
  }
}

void LaneInbox::drain(Reader& reader, device::CompletionQueue& cq) {
  Lane& lane = *reader.lane;
  // The sender sees no room until the end, so this ends within one lap.
  do {
    const LaneEntry& entry = lane.entry(reader.consumed++);
    const LaneEntry::Header header = entry.header;
    const std::byte* payload = entry.payload.data();
    if (const std::uint32_t bytes = header.data_bytes(); bytes != 0) {
      const std::uint32_t position = Lane::place_data(reader.data_consumed, bytes);
      if (header.route_bytes() != 0) std::memcpy(&reader.route, lane.data_at(position), sizeof reader.route);
      payload = lane.data_at(position) + header.route_bytes();
      reader.data_consumed = position + bytes;
    }
    cq.deliver({.operation = &device::kOperations[header.opcode],
                .payload = (header.flags & LaneEntry::kHasPayload) != 0 ? payload : nullptr,
                .route = (header.flags & LaneEntry::kDatagram) != 0 ? &reader.route : nullptr,
                .timestamp = entry.timestamp,
                .status = static_cast<ibv_wc_status>(header.status),
                .length = header.length,
                .immediate = header.immediate,
                .qp_number = header.qp_number,
                .source_qp = header.source_qp,
                .srq = header.srq - 1U,
                .srq_request = header.srq_request,
                .solicited = (header.flags & LaneEntry::kSolicited) != 0});
    lane.data_consumed.store(reader.data_consumed, std::memory_order_release);
  } while (lane.entry(reader.consumed).stamp.load(std::memory_order_acquire) == reader.consumed + 1);
  lane.entries_consumed.store(reader.consumed, std::memory_order_release);
}

void LaneInbox::forget(fabric::ProcessId sender) {
  std::erase_if(readers_, [&](const Reader& reader) {
    if (tables_.lanes[reader.index].sender.load() != sender.value) return false;
    release_lane(view_, tables_, reader.index);
    return true;
  });
}

}  // namespace verbena::local
