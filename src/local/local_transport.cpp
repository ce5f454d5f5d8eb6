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
      : process_(process),
        view_(process.view()),
        port_(port),
        memory_(memory),
        tables_(tables),
        guard_page_(std::move(guard_page)),
        memory_files_(process.service_notifier().fd(), [this] { withhold_memory_file(); }),
        peers_(process, memory_files_),
        relay_server_(peers_, memory, tables),
        relay_watch_(relay_server_, process, memory, tables) {
    // valgrind cannot see another process write. A guard page that is not mapped makes peers use the relay.
    tables_.guard_address.store(is_under_valgrind() ? 1 : reinterpret_cast<std::uint64_t>(guard_page_.data()));
  }

  std::unique_ptr<device::Link> make_link(device::SendContext& context) override {
    if (context.record->type == IBV_QPT_UD) return std::make_unique<DatagramLink>(port_, peers_, context);
    return std::make_unique<ConnectedLink>(memory_, peers_, relay_watch_, context);
  }

  std::unique_ptr<device::Inbox> make_inbox(std::uint32_t cq) override {
    return std::make_unique<RingInbox>(process_, tables_, cq);
  }

  Result<std::shared_ptr<shm::ProcessView>> view_of(std::uint32_t slot) override {
    VERBENA_TRY_LET(peer, peers_.find(slot));
    return peer->shared_view();
  }

  void share_memory_file() override {
    if (!memory_files_.start() || is_under_valgrind()) return;
    tables_.shares_memory_file.store(true);  // First, in case another thread withholds it meanwhile.
    os::Fd file = os::MemoryFiles::open_own();
    agent_has_memory_file_ =
        file && process_.session().share_file(shm::kMemoryFileNumber, std::move(file), /*is_spare=*/true);
    if (!agent_has_memory_file_.load() || !tables_.shares_memory_file.load()) withhold_memory_file();
  }

  void unshare_memory_file() override { process_.session().unshare_file(shm::kMemoryFileNumber); }

  void serve() override { relay_server_.serve(); }

  bool serve_offers() override { return relay_watch_.serve(); }

  void on_process_death(shm::ProcessId process) override {
    release_unpublished_rings(view_, tables_, process);
    relay_server_.forget(process);
    peers_.forget(process);
  }

 private:
  // Peers stop using it at once. A signal handler cannot ask the agent to drop it, so the service thread does.
  void withhold_memory_file() {
    tables_.shares_memory_file.store(false);
    if (!agent_has_memory_file_.exchange(false)) return;
    view_.tables().service_requests.fetch_or(shm::kUnshareMemoryFile);
    view_.wake_service_thread();
  }

  const device::OwnProcess& process_;
  shm::ProcessView& view_;
  const device::Port& port_;
  const device::AddressSpace& memory_;
  shm::LocalTables& tables_;
  os::Mapping guard_page_;
  os::MemoryFiles memory_files_;
  std::atomic<bool> agent_has_memory_file_{false};
  Peers peers_;
  RelayServer relay_server_;
  RelayWatch relay_watch_;
};

}  // namespace

Result<std::unique_ptr<device::LocalTransport>> make_transport(const device::OwnProcess& process,
                                                               const device::Port& port, device::AddressSpace& memory) {
  VERBENA_TRY_LET(tables, process.view().map<shm::LocalTables>(shm::kTransportOffset));
  VERBENA_TRY_LET(guard_page, os::CrossMemory::make_guard_page());
  return std::make_unique<LocalTransport>(process, port, memory, *tables, std::move(guard_page));
}

}  // namespace verbena::local
