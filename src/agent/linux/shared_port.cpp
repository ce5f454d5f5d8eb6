// A SO_REUSEPORT group on each address, with a BPF program that steers by the slot in the destination QP number.
//
// A process gets the socket at one index of every group. Index 0 is the agent's. Closing a socket would renumber its
// group, so sockets are reused, and all parts of the port lie in an FdStore that every process holds. Killing the agent
// therefore changes nothing, and the next one carries on from the store.
#include "agent/shared_port.hpp"

#include <linux/filter.h>

#include <algorithm>

#include "agent/linux/fd_store.hpp"
#include "fabric/named_rendezvous.hpp"
#include "os/linux/descriptors.hpp"
#include "os/mapping.hpp"

namespace verbena::agent {
namespace {

using shm::ProcessId;

constexpr std::size_t kMaxIndexes = 1 + protocol::ShareUdpPort::kMaxProcesses;
constexpr std::size_t kHoldersSize = kMaxIndexes * sizeof(ProcessId);

// Binds without SO_REUSEPORT, which clashes with every socket, also one whose group the fabric would silently join.
Status check_unused(const IpEndpoint& endpoint) {
  const auto address = SocketAddress::of(endpoint);
  VERBENA_TRY_LET(probe, os::adopt_fd(socket(address.any.sa_family, SOCK_DGRAM, 0), "socket"));
  return bind(probe.get(), &address.any, address.size()) == 0 ? Status{} : Error::from_errno("bind");
}

// The program gets the UDP payload and returns a socket index. A payload that is too short gives 0.
std::vector<sock_filter> steering_program(std::span<const ProcessId> holders) {
  constexpr std::uint32_t kWordOfDestQp = 4;
  std::vector<sock_filter> program{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kWordOfDestQp),
                                   BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 24 - shm::kSlotBits),
                                   BPF_STMT(BPF_ALU | BPF_AND | BPF_K, shm::kSlotCount - 1)};
  for (std::uint32_t index = 1; index < holders.size(); ++index) {
    if (holders[index] == ProcessId{}) continue;
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, holders[index].slot(), 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, index));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, 0));
  return program;
}

class SteeredPort final : public SharedPort {
 public:
  SteeredPort(const config::Settings& settings, std::span<const fabric::GidEntry> addresses)
      : wire_options_(settings.wire_options) {
    for (const auto& [address, interface] : addresses) endpoints_.push_back({address, settings.udp_port, interface});
  }

  Status open() override {
    if (endpoints_.empty()) return Error{EADDRNOTAVAIL, "the host lacks an address of the fabric"};
    VERBENA_TRY_LET(holders_file, os::create_shared_file("verbena-port-holders", kHoldersSize));
    VERBENA_TRY(map_holders(holders_file));
    std::vector<int> batch{holders_file.get()};
    FdStore::Files claims;
    for (const IpEndpoint& endpoint : endpoints_) {
      failed_address = static_cast<std::uint32_t>(claims.size());
      VERBENA_TRY_LET(claim, fabric::claim_udp_port(endpoint));
      VERBENA_TRY(check_unused(endpoint));
      batch.push_back(claim.get());
      claims.push_back(std::move(claim));
    }
    VERBENA_TRY_LET(store, FdStore::create());
    VERBENA_TRY(store.add(batch));
    store_ = std::move(store);
    return add_sockets();
  }

  Status reopen(os::Fd handle) override {
    std::vector<FdStore::Files> batches;
    VERBENA_TRY_LET(store, FdStore::reopen(std::move(handle), batches));
    if (batches.size() < 2 || batches.size() > 1 + kMaxIndexes || batches.back().size() != endpoints_.size()) {
      return Error{EPROTO, "the store is not that of a port on {} addresses", endpoints_.size()};
    }
    VERBENA_TRY(map_holders(batches[0][0]));
    store_ = std::move(store);
    for (FdStore::Files& files : std::span{batches}.subspan(1)) {
      Sockets& sockets = sockets_.emplace_back();
      for (const IpEndpoint& endpoint : endpoints_) sockets.emplace_back(std::move(files.at(sockets.size())), endpoint);
    }
    return steer();
  }

  int handle() const override { return store_->handle(); }
  // gVisor never frees the descriptors that lie in a closed socket's queue.
  void release() const override { store_->empty(); }
  Sockets& own_sockets() override { return sockets_[0]; }

  const Sockets* sockets_of(ProcessId process) const override {
    const auto held = std::ranges::find(holders(), process);
    return held == holders().end() ? nullptr : &sockets_[held - holders().begin()];
  }

  Status assign(ProcessId process) override {
    if (sockets_of(process) != nullptr) return {};
    const std::size_t index = std::ranges::find(holders().subspan(1), ProcessId{}) - holders().begin();
    if (index == sockets_.size()) VERBENA_TRY(add_sockets());
    for (const udp::Socket& socket : sockets_[index]) {  // Discards what came for the last holder.
      while (recv(socket.fd(), nullptr, 0, MSG_DONTWAIT) >= 0) {
      }
    }
    holders()[index] = process;
    return steer();
  }

  void unassign_if(const std::function<bool(ProcessId)>& is_gone) override {
    bool has_changed = false;
    for (ProcessId& holder : holders()) {
      if (holder == ProcessId{} || !is_gone(holder)) continue;
      holder = {};
      has_changed = true;
    }
    if (has_changed) std::ignore = steer();  // Until it succeeds, the packets of the dead fill only their own sockets.
  }

 private:
  std::span<ProcessId> holders() const { return {holders_.as<ProcessId>(), sockets_.size()}; }

  Status map_holders(const os::Fd& file) {
    if (!os::is_shared_file(file.get(), kHoldersSize)) return Error{EPROTO, "the store has no file of holders"};
    VERBENA_TRY_SET(holders_, os::Mapping::shared(file.get(), 0, kHoldersSize));
    return {};
  }

  // If this fails, or the agent is killed, the sockets that close are the last of their groups, so no index changes.
  Status add_sockets() {
    if (sockets_.size() == kMaxIndexes) return Error{EUSERS, "the port has its limit of {} indexes", kMaxIndexes};
    Sockets sockets;
    std::vector<int> batch;
    for (const IpEndpoint& endpoint : endpoints_) {
      failed_address = static_cast<std::uint32_t>(sockets.size());
      VERBENA_TRY_LET(socket, udp::Socket::bind(endpoint, wire_options_));
      batch.push_back(socket.fd());
      sockets.push_back(std::move(socket));
    }
    VERBENA_TRY(store_->add(batch));
    sockets_.push_back(std::move(sockets));
    return steer();
  }

  Status steer() const {
    std::vector<sock_filter> program = steering_program(holders());
    const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
    for (const udp::Socket& socket : sockets_[0]) {
      if (setsockopt(socket.fd(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter, sizeof filter) != 0) {
        return Error::from_errno("setsockopt");
      }
    }
    return {};
  }

  const config::WireOptions& wire_options_;
  std::vector<IpEndpoint> endpoints_;
  std::optional<FdStore> store_;  // First the file of holders and the claims on the port, then each index's sockets.
  os::Mapping holders_;           // By socket index.
  std::vector<Sockets> sockets_;  // By socket index.
};

}  // namespace

std::unique_ptr<SharedPort> SharedPort::create(const config::Settings& settings,
                                               std::span<const fabric::GidEntry> addresses) {
  return std::make_unique<SteeredPort>(settings, addresses);
}

}  // namespace verbena::agent
