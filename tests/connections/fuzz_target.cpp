#include "connections/fuzz_target.hpp"

#include <cstdlib>

#include "connections/simulated_host.hpp"
#include "wire/rdma_cm_header.hpp"

namespace verbena::test {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

// Takes whatever it is offered, so that a run of messages can lead through every state.
class Victim {
 public:
  Victim() {
    const ib_cm::Path path = host_.path_to(SimulatedHost{2});
    require(host_->listen(new_id(), 0, SimulatedHost::takes_all) && host_->send(new_id(), ib_cm::Req{1, path}, now_) &&
            host_->send(new_id(), ib_cm::SidrReq{1, path}, now_) &&
            host_->send_peer_to_peer(new_id(), {2, path, {}, 1}, SimulatedHost::takes_all, now_));
  }

  void receive(wire::CmPacket packet) {
    std::visit([](auto& message) { aim(message); }, packet.message);
    host_->on_datagram({SimulatedHost::address(2), SimulatedHost::address(1), packet}, now_);
    now_ += std::chrono::seconds{1};
    host_->on_deadline(now_);
    for (const cm::QueuedEvent& queued : host_.take_events()) answer(queued);
    for (const cm::Datagram& sent : host_.take_datagrams())
      require(static_cast<bool>(wire::decode(encode(sent.packet))));
  }

  void require_a_clean_end() {
    for (const cm::Handle id : ids_) host_->destroy(id, now_);
    while (const auto deadline = host_->deadline()) host_->on_deadline(*deadline);
    require(host_->table_entries() == 0);
  }

 private:
  // Communication ids are hard to guess, for a fuzzer too. An odd id is replaced by one of the host's first eight.
  template <class Message>
  static void aim(Message& message) {
    if constexpr (requires { message.ids; }) aim_id(message.ids.remote);
    if constexpr (std::is_same_v<Message, wire::SidrRep>) aim_id(message.request_id);
    if constexpr (std::is_same_v<Message, wire::Req>) {
      if (message.local_id.get() % 2 == 0) return;  // A REQ with an odd id gets a valid path.
      message.primary.ends.local_gid = SimulatedHost::address(2).bytes;
      message.primary.ends.remote_gid = SimulatedHost::address(1).bytes;
    }
  }
  static void aim_id(wire::BigEndian<4>& id) {
    if (id.get() % 2 == 0) return;
    cm::NumberSource numbers{1, 0};
    for (std::uint32_t skipped = id.get() / 2 % 8; skipped > 0; --skipped) numbers.next_id();
    id.set(numbers.next_id());
  }

  cm::Handle new_id() { return ids_.emplace_back(host_->create()); }

  void answer(const cm::QueuedEvent& queued) {
    if (queued.listener != cm::Handle::none) ids_.push_back(queued.id);
    const ib_cm::Event event = queued.event();
    if (const auto* req = std::get_if<ib_cm::Req>(&event)) std::ignore = wire::decode_rdma_cm_header(req->private_data);
    for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) std::ignore = host_->qp_attributes(queued.id, state);
    for (const ib_cm::Message& message :
         std::initializer_list<ib_cm::Message>{ib_cm::Rep{}, ib_cm::Rtu{}, ib_cm::Apr{}, ib_cm::Drep{}}) {
      if (host_->send(queued.id, message, now_)) break;
    }
  }

  SimulatedHost host_{1};
  std::vector<cm::Handle> ids_;
  cm::Instant now_;
};

}  // namespace
}  // namespace verbena::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace verbena;
  test::Victim victim;
  for (std::size_t offset = 0; offset < size; offset += wire::kMadSize) {
    const std::span<const std::uint8_t> mad{data + offset, std::min(wire::kMadSize, size - offset)};
    const auto packet = wire::decode(mad);
    if (!packet) continue;
    const wire::Mad again = wire::encode(*packet);
    test::require(std::ranges::equal(std::span{again}.last(wire::kCmMessageSize), mad.last(wire::kCmMessageSize)));
    victim.receive(*packet);
  }
  victim.require_a_clean_end();
  return 0;
}
