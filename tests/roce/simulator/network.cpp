#include "roce/simulator/network.hpp"

#include <bit>

namespace verbena::test {
namespace {

// What Linux counts against a socket for a datagram that comes alone: its whole allocation, and the descriptor.
std::size_t true_size(const std::string& bytes) { return std::bit_ceil(bytes.size() + 400) + 256; }

// A small packet costs a quarter of what a full one does.
os::Duration time_for(const std::string& bytes, os::Duration time_per_full_packet) {
  return time_per_full_packet * static_cast<long>(1024 + bytes.size() * 3 / 4) / 4096;
}

}  // namespace

bool World::run_for(os::Duration duration) {
  const os::Instant end = now_ + duration;
  while (!events_.empty() && events_.begin()->first <= end) {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  if (!events_.empty()) now_ = end;
  return events_.empty();
}

std::uint32_t Inbox::attach(Port port) {
  ports_.push_back(std::move(port));
  return ports_.size() - 1;
}

void Inbox::arrive(const wire::Envelope& envelope, std::string bytes) {
  if (true_size(bytes) > room_) return world_.counters.add(shm::Counter::dropped_socket_full);
  room_ -= true_size(bytes);
  waiting_.push_back({envelope, std::move(bytes)});
  if (batch_.empty()) read_batch();
}

void Inbox::read_batch() {
  constexpr std::size_t kLargestBatch = 8;
  os::Duration work{};
  for (; !waiting_.empty() && batch_.size() < kLargestBatch; waiting_.pop_front()) {
    room_ += true_size(waiting_.front().bytes);
    work += time_for(waiting_.front().bytes, time_per_full_packet_);
    batch_.push_back(std::move(waiting_.front()));
  }
  if (!batch_.empty()) world_.at(std::max(world_.now(), stalled_until_) + work, [this] { handle_batch(); });
}

void Inbox::handle_batch() {
  std::vector<std::uint32_t> served;
  for (const auto& [envelope, bytes] : batch_) {
    const auto parsed = wire::parse(as_payload(bytes));
    if (!parsed || !wire::verify(envelope, 0, as_payload(bytes))) {
      world_.counters.add(parsed ? shm::Counter::dropped_icrc : shm::Counter::dropped_malformed);
      continue;
    }
    served.push_back(parsed->packet.dest_qp);
    ports_.at(served.back()).on_packet(parsed->packet, parsed->payload);
  }
  for (const std::uint32_t number : served) ports_[number].end_batch();
  batch_.clear();
  read_batch();
}

Link::Link(World& world, const Weather& weather, Inbox& destination)
    : world_(world), weather_(weather), destination_(destination) {
  const IpAddress address = weather.is_ipv6 ? IpAddress::ipv6_loopback() : IpAddress::ipv4_loopback();
  envelope_ = {address, address, wire::kRocePort, wire::kRocePort};
}

void Link::send(std::uint32_t dest_qp, wire::Packet packet, wire::Payload payload) {
  packet.dest_qp = dest_qp;
  std::string bytes = sealed(envelope_, 0, encoded(packet, as_text(payload)));
  world_.counters.add(shm::Counter::packets_sent);
  if (free_at_ < world_.now()) free_at_ = world_.now() + world_.up_to(weather_.jitter);
  free_at_ += time_for(bytes, weather_.time_per_full_packet);
  if (world_.happens(weather_.doubling)) carry(bytes);
  carry(std::move(bytes));
}

void Link::carry(std::string bytes) {
  if (world_.now() < cut_until_ || world_.happens(weather_.loss)) {
    return world_.counters.add(shm::Counter::dropped_on_purpose);
  }
  if (world_.happens(weather_.corruption)) {
    const std::size_t bit = world_.below(8 * bytes.size());
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
  }
  os::Instant arrival = free_at_ + weather_.delay;
  if (world_.happens(weather_.lateness)) arrival += world_.up_to(weather_.longest_lateness);
  world_.at(arrival, [this, bytes = std::move(bytes)]() mutable { destination_.arrive(envelope_, std::move(bytes)); });
}

Connection::Connection(World& world, Path& path, const roce::Requester::Attributes& attributes, std::uint32_t first_psn,
                       std::string_view memory)
    : initiator(attributes, first_psn, path.congestion, world.counters,
                [this](const wire::Packet& packet, wire::Payload payload) {
                  if (!needs_spare_path || initiator.spare_paths == 0)
                    path_.there.send(target_number_, packet, payload);
                }),
      target(memory, attributes.path_mtu, first_psn, world.counters,
             [this](const wire::Packet& packet, wire::Payload payload) {
               path_.back.send(initiator_number_, packet, payload);
             }),
      world_(world),
      path_(path),
      initiator_number_(path.back.destination().attach({[this](const wire::Packet& packet, wire::Payload payload) {
        initiator.requester.on_response(packet, payload, world_.now());
      }})),
      target_number_(path.there.destination().attach(
          {std::bind_front(&Target::on_request, &target), [this] { target.end_batch(); }})) {
  initiator.on_wake_request = [this](os::Instant time) { wake_at(time); };
}

// What gathers is left to the response that should_gather() promises.
void Connection::post(const device::SendRequest& request, std::string_view memory) {
  initiator.submit(request, memory);
  if (!initiator.requester.should_gather()) initiator.requester.launch(world_.now());
}

void Connection::cancel() {
  initiator.requester.cancel();
  path_.congestion.serve(world_.now());
}

void Connection::wake_at(os::Instant time) {
  if (time >= wake_time_) return;
  wake_time_ = time;
  world_.at(time, [this, time] {
    if (time != wake_time_) return;
    wake_time_ = os::Instant::max();
    initiator.requester.on_time(world_.now());
  });
}

}  // namespace verbena::test
