// This process's end of its relay to one peer. One transfer at a time acquires it, and only that one may use it.
#pragma once

#include "device/buffers.hpp"
#include "shm/process_view.hpp"
#include "shm/relay.hpp"

namespace verbena::local {

class RelayClient {
 public:
  RelayClient(shm::ProcessView& owner, shm::LocalTables& tables, std::uint32_t own_slot)
      : owner_(owner), tables_(tables), slot_(own_slot) {}

  // False while another transfer holds it.
  Result<bool> acquire();
  // Chunks that have been asked for are still performed, like packets on a wire.
  void release() { is_held_.store(false, std::memory_order_release); }

  bool has_room() const;
  bool is_empty() const { return collected_ == asked_; }
  // `bytes` are copied now, if the access writes any.
  void ask(const shm::QueueRef& via, const shm::Access& access, const device::Buffer& remote, const std::byte* bytes);

  // The oldest chunk that has not been collected, if it has its answer.
  const shm::RelayChunk* answered() const;
  const std::byte* answer_data() const { return relay_->data_of(collected_); }
  void collect() { ++collected_; }

 private:
  void request_service() const;

  shm::ProcessView& owner_;
  shm::LocalTables& tables_;
  std::uint32_t slot_;
  std::atomic<bool> is_held_{false};
  shm::Relay* relay_ = nullptr;
  std::uint32_t asked_ = 0;
  std::uint32_t collected_ = 0;
};

}  // namespace verbena::local
