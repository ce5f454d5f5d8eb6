#pragma once

#include <vector>

#include "device/device.hpp"
#include "device/transport.hpp"
#include "local/lane.hpp"

namespace verbena::local {

// Frees the lanes that a dead sender has claimed but that no CQ knows of. Needs Device::lock_registries.
void release_unpublished_lanes(device::Device& device, LocalTables& tables, fabric::ProcessId sender);

// The owner's end of all lanes into one CQ.
class LaneInbox final : public device::Inbox {
 public:
  LaneInbox(device::ProcessView& view, LocalTables& tables, std::uint32_t cq)
      : new_lanes_(view.cqs()[cq].inbox), view_(view), tables_(tables) {}
  ~LaneInbox() override;

  void drain(device::CompletionQueue& cq) override;
  void forget(fabric::ProcessId sender) override;

 private:
  struct Reader {
    Lane* lane;
    std::uint32_t consumed;
    std::uint32_t data_consumed;
    std::uint32_t index;
    std::uint32_t counted_looks;  // For how many more empty looks it goes by the count of entries, not their stamps.
    device::Route route;
  };

  void adopt_new_lanes();
  static bool catch_up(Reader& reader, device::CompletionQueue& cq);
  static void follow(Reader& reader, device::CompletionQueue& cq);
  static void consume(Reader& reader, device::CompletionQueue& cq);

  std::atomic<std::uint32_t>& new_lanes_;
  std::uint32_t unadopted_ = 0;  // The rest of a stack of new lanes, if there was no memory to adopt them all.
  std::vector<Reader> readers_;
  device::ProcessView& view_;
  LocalTables& tables_;
};

}  // namespace verbena::local
