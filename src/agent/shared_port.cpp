#include "agent/shared_port.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/byte_order.hpp"
#include "fabric/rendezvous.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::agent {
namespace {

using shm::ProcessId;

// A socket without SO_REUSEPORT clashes with every other, also with one whose group the fabric would join.
Status check_unused(const IpEndpoint& endpoint) {
  sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = big_endian16(endpoint.port)};
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = ipv4.sin_port, .sin6_scope_id = endpoint.interface_index};
  std::memcpy(&ipv4.sin_addr, &endpoint.address.bytes[12], sizeof ipv4.sin_addr);
  std::memcpy(&ipv6.sin6_addr, &endpoint.address.bytes, sizeof ipv6.sin6_addr);
  const bool is_ipv4 = endpoint.address.is_ipv4();
  VERBENA_TRY_LET(probe, os::adopt_fd(socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM, 0), "socket"));
  const int outcome = is_ipv4 ? bind(probe.get(), reinterpret_cast<sockaddr*>(&ipv4), sizeof ipv4)
                              : bind(probe.get(), reinterpret_cast<sockaddr*>(&ipv6), sizeof ipv6);
  return outcome == 0 ? Status{} : Error::from_errno("bind");
}

// It sees the UDP payload. One that is too short for the load gives 0.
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

}  // namespace

SharedPort::SharedPort(const config::Settings& settings, std::span<const fabric::GidEntry> addresses)
    : instruments_(settings.instruments) {
  for (const auto& [address, interface] : addresses) endpoints_.push_back({address, settings.udp_port, interface});
}

Status SharedPort::map_holders(const os::Fd& file) {
  constexpr std::size_t kSize = kMaxIndexes * sizeof(ProcessId);
  if (ftruncate(file.get(), kSize) != 0) return Error::from_errno("ftruncate");
  VERBENA_TRY_LET(mapping, os::Mapping::shared(file.get(), 0, kSize));
  holders_ = std::move(mapping);
  return {};
}

Status SharedPort::open() {
  if (endpoints_.empty()) return Error{EADDRNOTAVAIL, "the host lacks an address of the fabric"};
  VERBENA_TRY_LET(holders_file, os::adopt_fd(memfd_create("verbena-seats", 0), "memfd_create"));
  VERBENA_TRY(map_holders(holders_file));
  std::vector<int> batch{holders_file.get()};
  FdStore::Files claims;
  for (const IpEndpoint& endpoint : endpoints_) {
    failed_address_ = static_cast<std::uint32_t>(claims.size());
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

Status SharedPort::reopen(os::Fd handle) {
  std::vector<FdStore::Files> batches;
  VERBENA_TRY_LET(store, FdStore::reopen(std::move(handle), batches));
  if (batches.size() < 2 || batches.size() > 1 + kMaxIndexes || batches.back().size() != endpoints_.size()) {
    return Error{EPROTO, "the vault is not that of a port on {} addresses", endpoints_.size()};
  }
  VERBENA_TRY(map_holders(batches[0][0]));
  store_ = std::move(store);
  for (FdStore::Files& files : std::span{batches}.subspan(1)) {
    Sockets& sockets = sockets_.emplace_back();
    for (const IpEndpoint& endpoint : endpoints_) sockets.emplace_back(std::move(files.at(sockets.size())), endpoint);
  }
  return steer();
}

// If this fails, or the agent is killed, the sockets that close are the last of their groups.
Status SharedPort::add_sockets() {
  if (sockets_.size() == kMaxIndexes) return Error{EUSERS, "the port has its limit of {} seats", kMaxIndexes};
  Sockets sockets;
  std::vector<int> batch;
  for (const IpEndpoint& endpoint : endpoints_) {
    failed_address_ = static_cast<std::uint32_t>(sockets.size());
    VERBENA_TRY_LET(socket, udp::Socket::bind(endpoint, instruments_));
    batch.push_back(socket.fd());
    sockets.push_back(std::move(socket));
  }
  VERBENA_TRY(store_->add(batch));
  sockets_.push_back(std::move(sockets));
  return steer();
}

const SharedPort::Sockets* SharedPort::sockets_of(ProcessId process) const {
  const auto held = std::ranges::find(holders(), process);
  return held == holders().end() ? nullptr : &sockets_[held - holders().begin()];
}

Status SharedPort::assign(ProcessId process) {
  if (sockets_of(process) != nullptr) return {};
  const std::size_t index = std::ranges::find(holders().subspan(1), ProcessId{}) - holders().begin();
  if (index == sockets_.size()) VERBENA_TRY(add_sockets());
  for (const udp::Socket& socket : sockets_[index]) {
    while (recv(socket.fd(), nullptr, 0, MSG_DONTWAIT) >= 0) {
    }
  }
  holders()[index] = process;
  return steer();
}

void SharedPort::unassign_if(const std::function<bool(ProcessId)>& is_gone) {
  bool has_changed = false;
  for (ProcessId& holder : holders()) {
    if (holder == ProcessId{} || !is_gone(holder)) continue;
    holder = {};
    has_changed = true;
  }
  if (has_changed) std::ignore = steer();  // Until it succeeds, the packets of the dead fill only their own sockets.
}

Status SharedPort::steer() const {
  std::vector<sock_filter> program = steering_program(holders());
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  for (const udp::Socket& socket : sockets_[0]) {
    if (setsockopt(socket.fd(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &filter, sizeof filter) != 0) {
      return Error::from_errno("setsockopt");
    }
  }
  return {};
}

}  // namespace verbena::agent
