#include "roce/roce_transport.hpp"

#include "roce/groups.hpp"
#include "roce/reliable_link.hpp"
#include "roce/routing.hpp"
#include "roce/unreliable_link.hpp"

namespace verbena::roce {
namespace {

class RoceTransport final : public device::Transport {
 public:
  RoceTransport(device::Device& device, std::unique_ptr<device::Transport> in_memory, shm::Counters& counters,
                udp::Sender sender, udp::Receiver receiver)
      : session_(device.session()),
        in_memory_(std::move(in_memory)),
        station_(device, counters, std::move(sender)),
        reception_(station_, *in_memory_, std::move(receiver)),
        groups_(session_, reception_) {}

  Status start() { return reception_.start(); }

  bool uses_wire(ibv_qp_type type, const shm::Route& route) const override {
    return type == IBV_QPT_UD || travels_on_wire(session_, route);
  }

  std::unique_ptr<device::Link> make_link(device::Requester& requester, const shm::Route& route,
                                          std::uint32_t dest_qp) override {
    const ibv_qp_type type = requester.record->type;
    if (!uses_wire(type, route)) return in_memory_->make_link(requester, route, dest_qp);
    if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
      return std::make_unique<ReliableLink>(station_, requester, route.destination, dest_qp);
    return std::make_unique<UnreliableLink>(
        station_, requester, type == IBV_QPT_UD ? in_memory_->make_link(requester, route, dest_qp) : nullptr);
  }

  void poll() override { reception_.poll(); }
  void expect_sleep() override { reception_.expect_sleep(); }
  std::unique_lock<std::mutex> settle() override { return reception_.settle(); }
  Status attach_to_group(const IpAddress& gid, const device::Requester& member) override {
    return groups_.attach(gid, member);
  }
  void detach_from_group(const IpAddress& gid, std::uint32_t qp_number) override { groups_.detach(gid, qp_number); }

  void discard_state_of(shm::IndexRange free_qps) override {
    station_.device().view().discard_records<shm::Responding>(shm::kRespondingOffset, free_qps);
  }

  void before_exit() override { reception_.before_exit(); }
  shm::CounterValues counters() const override { return station_.counters().values(); }

  std::unique_ptr<device::Inbox> make_inbox(std::uint32_t cq) override { return in_memory_->make_inbox(cq); }
  std::unique_ptr<device::Exposure> expose(os::AddressRange range, std::span<const os::MappedArea> areas) override {
    return in_memory_->expose(range, areas);
  }
  Result<std::shared_ptr<shm::ProcessView>> view_of(std::uint32_t slot) override { return in_memory_->view_of(slot); }
  void serve() override { in_memory_->serve(); }
  void on_process_death(shm::ProcessId process) override { in_memory_->on_process_death(process); }

  void prepare_memory_for_fork() override { in_memory_->prepare_memory_for_fork(); }
  // The child has to find the groups whole.
  void before_fork() override {
    during_fork_ = reception_.lock();
    in_memory_->before_fork();
  }
  void after_fork_in_parent() override {
    in_memory_->after_fork_in_parent();
    std::exchange(during_fork_, {}).unlock();
  }
  void after_fork_in_child() override {
    in_memory_->after_fork_in_child();
    groups_.after_fork_in_child();
    reception_.after_fork_in_child();
    station_.after_fork_in_child();
  }

 private:
  fabric::Session& session_;
  std::unique_ptr<device::Transport> in_memory_;
  Station station_;
  Reception reception_;
  Groups groups_;
  std::unique_lock<std::mutex> during_fork_;
};

}  // namespace

Result<std::unique_ptr<device::Transport>> make_transport(device::Device& device,
                                                          std::unique_ptr<device::Transport> in_memory) {
  const config::Instruments& instruments = device.session().settings().instruments;
  const bool segments = std::ranges::all_of(device.session().udp_port()->sockets(), udp::Socket::can_segment_from,
                                            &udp::Socket::endpoint);
  VERBENA_TRY_LET(counters, device.view().map<shm::Counters>(shm::kCountersOffset));
  VERBENA_TRY_LET(sender, udp::Sender::create(instruments, *counters, segments));
  VERBENA_TRY_LET(receiver, udp::Receiver::create(*counters));
  VERBENA_TRY(receiver.capture(instruments.capture, device.session().udp_port()->sockets()));
  auto transport =
      std::make_unique<RoceTransport>(device, std::move(in_memory), *counters, std::move(sender), std::move(receiver));
  VERBENA_TRY(transport->start());
  return std::unique_ptr<device::Transport>{std::move(transport)};
}

}  // namespace verbena::roce
