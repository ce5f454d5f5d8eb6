#include "roce/roce_transport.hpp"

#include "roce/groups.hpp"
#include "roce/reliable_link.hpp"
#include "roce/routing.hpp"
#include "roce/unreliable_link.hpp"

namespace verbena::roce {
namespace {

class RoceTransport final : public device::WireTransport {
 public:
  RoceTransport(const DeviceParts& device, shm::Counters& counters, udp::Sender sender, udp::Receiver receiver)
      : session_(device.process.session()),
        station_(device, counters, std::move(sender)),
        reception_(station_, std::move(receiver)),
        groups_(session_, reception_) {}

  Status start() { return reception_.start(); }

  bool carries(const shm::Route& route) const override { return travels_on_wire(session_, route); }
  std::unique_ptr<device::Link> make_link(device::Requester& requester, const shm::Route& route, std::uint32_t dest_qp,
                                          std::unique_ptr<device::Link> local) override {
    const ibv_qp_type type = requester.record->type;
    if (type == IBV_QPT_UC || type == IBV_QPT_UD)
      return std::make_unique<UnreliableLink>(station_, requester, std::move(local));
    return std::make_unique<ReliableLink>(station_, requester, route.destination, dest_qp);
  }
  void poll() override { reception_.poll(); }
  void expect_sleep() override { reception_.expect_sleep(); }
  std::unique_lock<std::mutex> settle() override { return reception_.settle(); }
  Status attach_to_group(const IpAddress& gid, const device::Requester& member) override {
    return groups_.attach(gid, member);
  }
  void detach_from_group(const IpAddress& gid, std::uint32_t qp_number) override { groups_.detach(gid, qp_number); }

  void before_exit() override { reception_.before_exit(); }
  shm::CounterValues counters() const override { return station_.counters().values(); }

 private:
  fabric::Session& session_;

  Station station_;
  Reception reception_;
  Groups groups_;
};

}  // namespace

Result<std::unique_ptr<device::WireTransport>> make_transport(const DeviceParts& device) {
  const config::Instruments& instruments = device.process.settings().instruments;
  const bool segments = std::ranges::all_of(device.process.session().udp_port()->sockets(),
                                            udp::Socket::can_segment_from, &udp::Socket::endpoint);
  VERBENA_TRY_LET(counters, device.process.view().map<shm::Counters>(shm::kCountersOffset));
  VERBENA_TRY_LET(sender, udp::Sender::create(instruments, *counters, segments));
  VERBENA_TRY_LET(receiver, udp::Receiver::create(*counters));
  VERBENA_TRY(receiver.capture(instruments.capture, device.process.session().udp_port()->sockets()));
  auto transport = std::make_unique<RoceTransport>(device, *counters, std::move(sender), std::move(receiver));
  VERBENA_TRY(transport->start());
  return transport;
}

}  // namespace verbena::roce
