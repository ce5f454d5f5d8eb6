// Feeds the agent what its processes might say, as raw packets on their two sockets.
#include "agent_fuzz_target.hpp"

#include <sys/socket.h>

#include <cstring>

#include "agent/registry.hpp"
#include "fabric/rendezvous.hpp"

namespace verbena::test {
namespace {

using fabric::Channel;
namespace protocol = fabric::protocol;

template <class T>
T or_abort(Result<T> result) {
  if (!result) std::abort();
  return std::move(*result);
}

template <std::size_t... Kinds>
constexpr auto message_sizes(std::index_sequence<Kinds...> /*kinds*/) {
  return std::array{sizeof(std::variant_alternative_t<Kinds, protocol::Message>)...};
}
constexpr auto kMessageSizes = message_sizes(std::make_index_sequence<std::variant_size_v<protocol::Message>>{});

class FuzzedAgent {
 public:
  enum class Act : std::uint8_t { request, request_with_file, admin_request, event, become_ready, die, count };

  // A step is an act and a process in one byte, a kind of message, a number of bytes, and those. Zeros fill the rest.
  void step(std::span<const std::uint8_t>& input) {
    const auto act = static_cast<Act>(input[0] / processes_.size() % static_cast<unsigned>(Act::count));
    const std::uint32_t slot = 1 + input[0] % processes_.size(), kind = input[1] % (kMessageSizes.size() + 1);
    const std::span body = input.subspan(3, std::min<std::size_t>(input[2], input.size() - 3));
    input = input.subspan(3 + body.size());
    std::vector<std::uint8_t> packet(sizeof kind +
                                     std::max(body.size(), kind < kMessageSizes.size() ? kMessageSizes[kind] : 0));
    std::memcpy(packet.data(), &kind, sizeof kind);
    std::ranges::copy(body, packet.begin() + sizeof kind);
    perform(act, slot, packet);
  }

  // Whatever was said, what a process held goes with it.
  void check_that_nothing_is_left() {
    for (std::uint32_t slot = 1; slot <= processes_.size(); ++slot) perform(Act::die, slot, {});
    const auto listener = registry_->serve_admin(protocol::NextListener{});
    if (!registry_->is_empty() || std::get<protocol::ListenerInfo>(listener.value().message).exists != 0) std::abort();
  }

  unsigned messages_served = 0;

 private:
  struct Process {
    shm::ProcessId id;
    os::Fd events;
  };

  agent::Member& member_in(std::uint32_t slot) {
    Process& process = processes_[slot - 1];
    if (registry_->find(process.id) == nullptr) {
      process.id = {++lives_ << shm::kSlotBits | slot};
      process.events = or_abort(registry_->join(process.id, or_abort(shm::create_process_file())));
    }
    return *registry_->find(process.id);
  }

  void perform(Act act, std::uint32_t slot, std::span<const std::uint8_t> packet) {
    agent::Member& member = member_in(slot);
    os::Fd& events = processes_[slot - 1].events;
    if (act >= Act::event && !std::exchange(member.is_ready, true)) registry_->activate(member);
    if (act == Act::become_ready) return;
    if (act == Act::die) events.reset();
    if (act == Act::event) send(events.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
    if (act >= Act::event) return loop_->run_once();

    send(control_.first.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
    auto received = agents_end_.receive(Channel::Wait::no);
    if (!received) return;
    if (act == Act::request_with_file) received->file = or_abort(shm::create_process_file());
    act == Act::admin_request ? static_cast<void>(registry_->serve_admin(received->message))
                              : static_cast<void>(registry_->serve(member, *received));
    ++messages_served;
  }

  std::unique_ptr<os::EventLoop> loop_ = or_abort(os::EventLoop::create());
  const config::Settings settings_{.fabric = "fuzzed"};
  std::unique_ptr<fabric::Rendezvous> rendezvous_ = or_abort(fabric::Rendezvous::open(settings_));
  std::unique_ptr<agent::Registry> registry_ =
      or_abort(agent::Registry::create(*loop_, settings_, *rendezvous_, [] {}));
  std::pair<os::Fd, os::Fd> control_ = or_abort(Channel::create_pair());
  Channel agents_end_{std::move(control_.second)};
  std::array<Process, 3> processes_;
  std::uint64_t lives_ = 0;
};

}  // namespace

unsigned fuzz_agent(std::span<const std::uint8_t> input) {
  FuzzedAgent agent;
  while (input.size() >= 3) agent.step(input);
  agent.check_that_nothing_is_left();
  return agent.messages_served;
}

}  // namespace verbena::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbena::test::fuzz_agent({data, size});
  return 0;
}
