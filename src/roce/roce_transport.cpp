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
        wire_(device, counters, std::move(sender)),
        rx_path_(wire_, std::move(receiver)),
        groups_(session_, rx_path_) {}

  Status start() { return rx_path_.start(); }

  bool carries(const shm::Route& route) const override { return travels_on_wire(session_, route); }
  std::unique_ptr<device::Link> make_link(device::SendContext& context, const shm::Route& route, std::uint32_t dest_qp,
                                          std::unique_ptr<device::Link> local) override {
    const ibv_qp_type type = context.record->type;
    if (type == IBV_QPT_UC || type == IBV_QPT_UD)
      return std::make_unique<UnreliableLink>(wire_, context, std::move(local));
    return std::make_unique<ReliableLink>(wire_, context, route.destination, dest_qp);
  }
  void poll() override { rx_path_.poll(); }
  void expect_sleep() override { rx_path_.expect_sleep(); }
  device::RxLock flush() override { return rx_path_.flush(); }
  Status attach_to_group(const IpAddress& gid, const device::SendContext& member) override {
    return groups_.attach(gid, member);
  }
  void detach_from_group(const IpAddress& gid, std::uint32_t qp_number) override { groups_.detach(gid, qp_number); }

  void before_exit() override { rx_path_.before_exit(); }
  shm::CounterValues counters() const override { return wire_.counters().values(); }

 private:
  fabric::Session& session_;

  WireContext wire_;
  RxPath rx_path_;
  Groups groups_;
};

}  // namespace

Result<std::unique_ptr<device::WireTransport>> make_transport(const DeviceParts& device) {
  const config::WireOptions& wire_options = device.process.settings().wire_options;
  const bool segments = std::ranges::all_of(device.process.session().udp_port()->sockets(),
                                            udp::Socket::can_segment_from, &udp::Socket::endpoint);
  VERBENA_TRY_LET(counters, device.process.view().map<shm::Counters>(shm::kCountersOffset));
  VERBENA_TRY_LET(sender, udp::Sender::create(wire_options, *counters, segments));
  VERBENA_TRY_LET(receiver, udp::Receiver::create(*counters));
  VERBENA_TRY(receiver.capture(wire_options.capture, device.process.session().udp_port()->sockets()));
  auto transport = std::make_unique<RoceTransport>(device, *counters, std::move(sender), std::move(receiver));
  VERBENA_TRY(transport->start());
  return transport;
}

}  // namespace verbena::roce
