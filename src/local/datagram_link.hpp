// The local link of a UD QP. A datagram travels whole in the completion ring, or is dropped without a completion error.
#pragma once

#include <unordered_map>
#include <vector>

#include "device/port.hpp"
#include "local/receiver.hpp"

namespace verbena::local {

class DatagramLink final : public device::Link {
 public:
  DatagramLink(const device::Port& port, Peers& peers, device::SendContext& context)
      : context_(context),
        self_(peers.self().id()),
        is_shared_(peers.self().settings().is_shared()),
        port_(port),
        peers_(peers) {}

  void connect() override {}
  Verdict execute(const SendRequest& request, const device::Buffers& buffers) override;
  bool try_fast_path(const ibv_send_wr& wr, const std::byte* data, std::uint32_t length) override;
  void cancel() override { members_served_ = 0; }

 private:
  struct Destination {
    std::uint32_t number = 0;
    std::shared_ptr<Peer> peer;
    std::optional<shm::StateWord> validated;
    std::optional<Receiver> receiver;
    IpAddress gid;  // In a shared fabric, the last one that was found to be its port's.
  };

  struct Datagram {
    const shm::Route& route;
    std::uint32_t opcode;
    std::uint32_t flags;
    std::uint32_t length;
    std::uint32_t immediate;
    std::uint32_t qkey;
  };

  bool is_last(std::uint32_t qp_number) const {
    return last_ != nullptr && last_->number == qp_number && last_->peer->presence().is_alive();
  }
  shm::QpCounters& counters() const { return context_.record->counters; }
  void count_psn() { context_.next_psn = (context_.next_psn + 1) & kMask24; }
  bool arrives_here(const shm::Route& route);
  Verdict send_to_group(const SendRequest& request, const device::Buffers& buffers);
  Verdict send_to(std::uint32_t qp_number, const SendRequest& request, const device::Buffers& buffers);
  Verdict deliver(Destination& destination, const Datagram& datagram, auto write_payload);
  [[gnu::cold, gnu::noinline]] Verdict explain_drop(shm::QpCounters::Count& counter, const Destination& destination,
                                                    const Datagram& datagram, Error why) const;
  Result<Destination*> find(std::uint32_t qp_number);

  device::SendContext& context_;
  Destination* last_ = nullptr;
  // The last route that was found to lead here, and this QP's state word then, which changes when addresses do.
  std::optional<std::pair<shm::Route, shm::StateWord>> good_route_;
  shm::ProcessId self_;
  bool is_shared_;
  std::unordered_map<std::uint32_t, Destination> destinations_;
  std::size_t kept_at_last_sweep_ = 0;

  struct Group {
    std::uint32_t epoch;
    std::vector<std::uint32_t> members;
  };
  std::map<IpAddress, Group> groups_;
  std::size_t members_served_ = 0;

  const device::Port& port_;
  Peers& peers_;
};

}  // namespace verbena::local
