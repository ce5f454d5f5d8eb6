#include "local/local_transport.hpp"

#include "local/connected_link.hpp"
#include "local/datagram_link.hpp"
#include "local/exposures.hpp"
#include "local/lane_inbox.hpp"
#include "local/page_moves.hpp"

namespace verbena::local {
namespace {

class LocalTransport final : public device::Transport {
 public:
  LocalTransport(device::Device& device, shm::LocalTables& tables, os::Mapping guard_page)
      : device_(device),
        tables_(tables),
        guard_page_(std::move(guard_page)),
        peers_(device),
        relay_server_(device, tables),
        exposures_(device, tables) {
    // valgrind cannot see another process write. With a guard where nothing is mapped, peers ask this one to copy.
    tables_.guard_address.store(is_under_valgrind() ? 1 : reinterpret_cast<std::uint64_t>(guard_page_.data()));
  }

  std::unique_ptr<device::Link> make_link(device::Requester& requester, const shm::Route& /*route*/,
                                          std::uint32_t /*dest_qp*/) override {
    if (requester.record->type == IBV_QPT_UD) return std::make_unique<DatagramLink>(device_, peers_, requester);
    return std::make_unique<ConnectedLink>(device_, peers_, relay_server_, requester);
  }

  std::unique_ptr<device::Inbox> make_inbox(std::uint32_t cq) override {
    return std::make_unique<LaneInbox>(device_.view(), tables_, cq);
  }

  std::unique_ptr<device::Exposure> expose(os::AddressRange range, std::span<const os::MappedArea> areas) override {
    return exposures_.expose(range, areas);
  }

  Result<std::shared_ptr<shm::ProcessView>> view_of(std::uint32_t slot) override {
    VERBENA_TRY_LET(peer, peers_.find(slot));
    return peer->shared_view();
  }

  void serve() override { relay_server_.serve(); }

  void on_process_death(shm::ProcessId process) override {
    release_unpublished_lanes(device_, tables_, process);
    peers_.forget(process);
  }

  void prepare_memory_for_fork() override { exposures_.before_fork(); }
  void before_fork() override { peers_.before_fork(); }

  void after_fork_in_parent() override {
    peers_.after_fork_in_parent();
    exposures_.after_fork_in_parent();
  }

  void after_fork_in_child() override { peers_.after_fork_in_child(); }

 private:
  device::Device& device_;
  shm::LocalTables& tables_;
  os::Mapping guard_page_;
  Peers peers_;
  RelayServer relay_server_;
  Exposures exposures_;
};

}  // namespace

Result<std::unique_ptr<device::Transport>> make_transport(device::Device& device) {
  VERBENA_TRY_LET(tables, device.view().map<shm::LocalTables>(shm::kTransportOffset));
  VERBENA_TRY_LET(guard_page, os::CrossMemory::make_guard_page());
  return std::make_unique<LocalTransport>(device, *tables, std::move(guard_page));
}

void restore_memory_in_child() { place_copies_in_child(); }

}  // namespace verbena::local
