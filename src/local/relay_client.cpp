#include "local/relay_client.hpp"

namespace verbena::local {

Result<bool> RelayClient::acquire() {
  if (is_held_.exchange(true, std::memory_order_acquire)) return false;
  if (relay_ == nullptr) {
    const auto mapped = owner_.map<shm::Relay>(shm::relay_offset(slot_));
    if (!mapped) {
      release();
      return mapped.error();
    }
    relay_ = *mapped;
    // Continue where the slot's last holder stopped. It may have died before posting its service request.
    for (asked_ = relay_->served.load(); relay_->chunk(asked_).asked.load() == asked_ + 1;) ++asked_;
    request_service();
  }
  collected_ = asked_;
  return true;
}

bool RelayClient::has_room() const {
  const shm::RelayChunk& next = relay_->chunk(asked_);
  return asked_ - collected_ < shm::Relay::kChunks &&
         next.answered.load(std::memory_order_acquire) == next.asked.load();
}

void RelayClient::ask(const shm::QueueRef& via, const shm::Access& access, const device::Buffer& remote,
                      const std::byte* bytes) {
  if (!access.returns_data()) {
    const auto copy = remote.length == shm::Relay::kChunkBytes ? copy_bytes_past_cache : copy_bytes;
    copy(relay_->data_of(asked_), bytes, remote.length);
  }
  shm::RelayChunk& chunk = relay_->chunk(asked_);
  chunk.access = access;
  chunk.address = remote.address;
  chunk.length = remote.length;
  chunk.key = remote.key;
  chunk.via = via;
  chunk.continues = !is_empty();
  chunk.asked.store(++asked_, std::memory_order_release);
  request_service();
}

void RelayClient::request_service() const {
  tables_.relays_in_use.insert(slot_);
  owner_.tables().service_requests.fetch_or(shm::kServeRelays);
}

const shm::RelayChunk* RelayClient::answered() const {
  const shm::RelayChunk& chunk = relay_->chunk(collected_);
  return !is_empty() && chunk.answered.load(std::memory_order_acquire) == collected_ + 1 ? &chunk : nullptr;
}

}  // namespace verbena::local
