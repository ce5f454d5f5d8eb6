#include "local/connected_link.hpp"

namespace verbena::local {

[[gnu::flatten]] bool ConnectedLink::try_at_once(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  if (!is_plain_) return false;
  const bool is_write = device::kOperations[wr.opcode].kind == device::Operation::Kind::write;
  const device::Visit visit{peer_->visitor(), destination_.gate.queue,
                            is_write ? shm::key_index(wr.wr.rdma.rkey) : device::kAnyLkey};
  if (!peer_->presence().is_alive() || responder_->status.load() != validated_->first ||
      own_.status.load(std::memory_order_relaxed) != validated_->second ||
      responder_->expected_psn.load(std::memory_order_relaxed) != requester_.next_psn) {
    return false;
  }
  if (!(is_write ? write_at_once(wr, data, length) : send_at_once(wr, data, length))) {
    if (destination_.receiver) destination_.receiver->hold();  // If it has claimed a request, execute() gets that.
    return false;
  }
  requester_.next_psn = psn_after(length);
  responder_->expected_psn.store(requester_.next_psn, std::memory_order_relaxed);
  return true;
}

inline bool ConnectedLink::write_at_once(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  const auto& target = wr.wr.rdma;
  if ((responder_->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) == 0) return false;
  const auto* record = find_rkey(destination_.domain, target.rkey, target.remote_addr, length, IBV_ACCESS_REMOTE_WRITE);
  if (record == nullptr) return false;
  const shm::KeyRecord& region = device::region_of(*destination_.domain.keys, *record);
  const std::uint64_t address = record->address_of(target.remote_addr);
  std::byte* memory = region.is_plain() ? peer_->find_whole_mapping(region, address, length) : nullptr;
  if (memory == nullptr || undelivered_.overlaps(*peer_, {address, address + length})) return false;
  if (wr.opcode == IBV_WR_RDMA_WRITE) return copy_bytes_in_order(memory, data, length), true;

  if (!destination_.receiver || destination_.receiver->next(self_) == nullptr) return false;
  Receiver& receiver = *destination_.receiver;
  const shm::LaneEntry::Header header =
      receiver.header_for(wr.opcode, wr.send_flags, length, wr.imm_data, requester_.number);
  const std::scoped_lock locked{receiver.lane().lock()};
  if (!receiver.lane().has_room(header)) return false;
  copy_bytes_in_order(memory, data, length);
  receiver.lane().publish(header, [](std::byte*) {});
  receiver.consume(true);
  return true;
}

inline bool ConnectedLink::send_at_once(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) {
  if (!destination_.receiver) return false;
  Receiver& receiver = *destination_.receiver;
  const shm::ReceiveRequest* receive = receiver.next(self_);
  if (receive == nullptr || receive->scatter_list().empty()) return false;
  const ibv_sge& sge = receive->scatter_list().front();
  const auto* record = find_lkey(receiver.domain(), {sge.addr, length, sge.lkey}, IBV_ACCESS_LOCAL_WRITE);
  if (sge.length < length || record == nullptr || !record->is_plain()) return false;
  const os::AddressRange target{record->address_of(sge.addr), record->address_of(sge.addr) + length};

  std::byte* memory =
      length > shm::LaneEntry::kInlineBytes ? peer_->find_whole_mapping(*record, target.begin, length) : nullptr;
  if (memory != nullptr ? undelivered_.overlaps(*peer_, target)
                        : !undelivered_.follow(peer_, destination_.gate, receiver.shared_lane()))
    return false;
  shm::LaneEntry::Header header = receiver.header_for(wr.opcode, wr.send_flags, length, wr.imm_data, requester_.number);
  if (memory == nullptr) header.flags |= shm::LaneEntry::kHasPayload;
  const std::scoped_lock locked{receiver.lane().lock()};
  if (length > shm::Lane::kMaxPayload || !receiver.lane().has_room(header)) return false;
  if (memory != nullptr) copy_bytes_in_order(memory, data, length);
  receiver.lane().publish(header, [&](std::byte* to) { copy_bytes(to, data, length); });
  if (memory == nullptr) undelivered_.add(target);
  receiver.consume(true);
  return true;
}

}  // namespace verbena::local
