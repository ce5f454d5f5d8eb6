#include "local/local_transport.hpp"

#include "local/connected_link.hpp"
#include "local/datagram_link.hpp"
#include "local/ring_inbox.hpp"
#include "os/checkers.hpp"

namespace verbena::local {
namespace {

class LocalTransport final : public device::LocalTransport {
 public:
  LocalTransport(const device::OwnProcess& process, const device::Port& port, device::AddressSpace& memory,
                 shm::LocalTables& tables, os::Mapping guard_page)
      : view_(process.view()),
        port_(port),
        memory_(memory),
        tables_(tables),
        guard_page_(std::move(guard_page)),
        peers_(process),
        relay_server_(process, memory, tables) {
    // valgrind cannot see another process write. A guard page that is not mapped makes peers use the relay.
    tables_.guard_address.store(is_under_valgrind() ? 1 : reinterpret_cast<std::uint64_t>(guard_page_.data()));
  }

  std::unique_ptr<device::Link> make_link(device::SendContext& context) override {
    if (context.record->type == IBV_QPT_UD) return std::make_unique<DatagramLink>(port_, peers_, context);
    return std::make_unique<ConnectedLink>(memory_, peers_, relay_server_, context);
  }

  std::unique_ptr<device::Inbox> make_inbox(std::uint32_t cq) override {
    return std::make_unique<RingInbox>(view_, tables_, cq);
  }

  Result<std::shared_ptr<shm::ProcessView>> view_of(std::uint32_t slot) override {
    VERBENA_TRY_LET(peer, peers_.find(slot));
    return peer->shared_view();
  }

  void serve() override { relay_server_.serve(); }

  void on_process_death(shm::ProcessId process) override {
    release_unpublished_rings(view_, tables_, process);
    peers_.forget(process);
  }

 private:
  shm::ProcessView& view_;
  const device::Port& port_;
  const device::AddressSpace& memory_;
  shm::LocalTables& tables_;
  os::Mapping guard_page_;
  Peers peers_;
  RelayServer relay_server_;
};

}  // namespace

Result<std::unique_ptr<device::LocalTransport>> make_transport(const device::OwnProcess& process,
                                                               const device::Port& port, device::AddressSpace& memory) {
  VERBENA_TRY_LET(tables, process.view().map<shm::LocalTables>(shm::kTransportOffset));
  VERBENA_TRY_LET(guard_page, os::CrossMemory::make_guard_page());
  return std::make_unique<LocalTransport>(process, port, memory, *tables, std::move(guard_page));
}

}  // namespace verbena::local
