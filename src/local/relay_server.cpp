#include "local/relay_server.hpp"

#include "device/hazard_guard.hpp"
#include "local/asked_access.hpp"
#include "report/report.hpp"

namespace verbena::local {

void RelayServer::serve_if_asked() {
  std::atomic<std::uint32_t>& service_requests = process_.tables().service_requests;
  if ((service_requests.load() & shm::kServeRelays) == 0) return;
  service_requests.fetch_and(~std::uint32_t{shm::kServeRelays});
  serve();
}

void RelayServer::serve() {
  const std::scoped_lock locked{lock_};
  tables_.relays_in_use.take_each([this](std::uint32_t slot) {
    const auto relay = process_.view().map<shm::Relay>(shm::relay_offset(slot));
    if (relay) return serve(**relay);
    tables_.relays_in_use.insert(slot);
    report(Error{0, "a peer's request has to wait"}, relay.error());
  });
}

void RelayServer::serve(shm::Relay& relay) {
  // One lap at most: a chunk that is asked for later comes with a service request of its own.
  std::uint32_t number = relay.served.load(), end = number;
  while (end - number < shm::Relay::kChunks && relay.chunk(end).asked.load(std::memory_order_acquire) == end + 1) ++end;
  pages_.forget();  // These chunks may be newer than the last page check.
  for (; number != end; ++number) {
    shm::RelayChunk& chunk = relay.chunk(number);
    chunk.answer =
        chunk.continues && relay.has_failed ? shm::RelayChunk::Answer::revoked : perform(chunk, relay.data_of(number));
    relay.has_failed = chunk.answer != shm::RelayChunk::Answer::done;
    relay.served.store(number + 1, std::memory_order_release);
    chunk.answered.store(number + 1, std::memory_order_release);
  }
}

shm::RelayChunk::Answer RelayServer::perform(shm::RelayChunk& chunk, std::byte* data) {
  const device::HazardGuard guard{process_.responder_accessor(), chunk.via.queue, shm::key_index(chunk.key)};
  device::Buffer asked{chunk.address, chunk.length, chunk.key};
  if (!is_still_allowed(process_.view(), chunk.via, chunk.access, asked)) return shm::RelayChunk::Answer::revoked;
  device::Buffers buffers;
  buffers.add(asked);
  if (const std::optional<device::Loss> loss = memory_.redirect(buffers)) {
    chunk.cause = loss->cause;
    return shm::RelayChunk::Answer::lost;
  }
  for (const device::Buffer& piece : buffers) {
    if (!pages_.is_usable(piece, use_of(chunk.access), false)) return shm::RelayChunk::Answer::unmapped;
    chunk.access.perform(piece.data(), std::exchange(data, data + piece.length), piece.length);
  }
  return shm::RelayChunk::Answer::done;
}

}  // namespace verbena::local
