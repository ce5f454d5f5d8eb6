// The part of the registry that only a networked fabric has.
#include "agent/registry.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::agent {

Registry::Response Registry::share_udp_port(Member& member) {
  const auto refusal = [](int error, const SharedPort& port) {
    return Response{fabric::protocol::Answer{error, port.failed_address()}};
  };
  if (!udp_port_) {
    auto port = std::make_unique<SharedPort>(settings_, addresses().addresses());
    if (const Status opened = port->open(); !opened) {
      const bool may_be_ours = opened.error().code() == EBUSY &&
                               std::ranges::any_of(inherited_slots_, [this](auto slot) { return is_awaited(slot); });
      return refusal(may_be_ours ? EAGAIN : opened.error().code(), *port);
    }
    udp_port_ = std::move(port);
    open_gateway();
  }
  unassign_dead();
  if (const Status assigned = udp_port_->assign(member.id()); !assigned)
    return refusal(assigned.error().code(), *udp_port_);
  return {.file = udp_port_->handle()};
}

void Registry::reopen_udp_port(os::Fd handle) {
  if (udp_port_) return;
  auto port = std::make_unique<SharedPort>(settings_, addresses().addresses());
  if (!port->reopen(std::move(handle))) return;
  udp_port_ = std::move(port);
  unassign_dead();
}

void Registry::release_udp_port() const {
  if (udp_port_ && inherited_slots_.empty()) udp_port_->release();
}

void Registry::open_gateway() {
  if (udp_port_ && !gateway_->is_attached()) std::ignore = gateway_->attach(udp_port_->own_sockets());
}

void Registry::unassign_dead() {
  if (udp_port_) udp_port_->unassign_if([this](shm::ProcessId holder) { return !lives(holder); });
}

Registry::Response Registry::serve(Member& member, const fabric::protocol::OpenUdpSocket& request) {
  const SharedPort::Sockets* sockets = udp_port_ ? udp_port_->sockets_of(member.id()) : nullptr;
  if (sockets == nullptr || request.address >= sockets->size()) return {fabric::protocol::Answer{.error = ENOENT}};
  return {.file = (*sockets)[request.address].fd()};
}

void Registry::on_arrival(const fabric::ManagementDatagram& datagram) {
  // Or else the network could keep the agent of a fabric that has ended from leaving.
  if ((is_empty() && is_sending()) || outages_.is_down(fabric::device_of_qp1(outages_))) return;
  router_.receive(datagram, os::Clock::now());
  set_router_timer();
}

int Registry::pass_on(const fabric::protocol::Forwarded& forwarded, std::span<const std::byte> packet) {
  Member* holder = holder_of(forwarded.slot);
  if (holder == nullptr) return ESRCH;
  return holder->offer(forwarded, packet) ? 0 : EAGAIN;
}

void Registry::report_drop(const Error& error) {
  const std::string text = error.text();
  for (const auto& [slot, member] : members_) {
    member->offer(fabric::protocol::DropReport{}, std::as_bytes(std::span{text}));
  }
}

}  // namespace verbena::agent
