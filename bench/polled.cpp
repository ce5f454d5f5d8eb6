// Requests to a threaded program that keeps polling its CQ, as most servers do. Every byte is checked. Times are in
// seconds.
#include <algorithm>
#include <atomic>
#include <thread>

#include "endpoint.hpp"

namespace verbena::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kWindow = 128;  // Of small requests.
constexpr std::uint32_t kBuffers = 4;   // Of large ones.
constexpr std::size_t kWord = sizeof(std::uint64_t);

// One end of a connection, with `size` bytes to send from and as many to receive in. The first process measures.
class End {
 public:
  explicit End(std::size_t size)
      : outgoing_(touched_pages(2 * whole_pages(size))),
        incoming_(outgoing_ + whole_pages(size)),
        mr_(endpoint_.register_memory(outgoing_, 2 * whole_pages(size))),
        qp_(endpoint_.create_qp(4 * kWindow)) {
    std::thread{[] { std::this_thread::sleep_for(1h); }}.detach();
    std::memset(incoming_, 0, size);
    endpoint_.connect(qp_, pair_.exchange(qp_->qp_num));
    peer_ = pair_.exchange(RemoteBuffer{reinterpret_cast<std::uintptr_t>(incoming_), mr_->rkey});
  }

  bool is_first() const { return pair_.is_first(); }
  void meet() const { pair_.meet(); }
  char* outgoing() const { return outgoing_; }
  char* incoming() const { return incoming_; }
  std::atomic_ref<std::uint64_t> word(char* words, std::uint64_t index = 0) const {
    return std::atomic_ref{reinterpret_cast<std::uint64_t*>(words)[index]};
  }

  // Between the same offsets of the outgoing bytes and of the peer's incoming ones.
  void post(ibv_wr_opcode opcode, std::size_t offset, std::size_t size, bool is_signalled = true) const {
    post_request(qp_, opcode, mr_, {outgoing_ + offset, size}, {peer_.address + offset, peer_.rkey}, is_signalled);
  }
  void receive(std::size_t offset, std::size_t size) const { post_receive(qp_, mr_, {incoming_ + offset, size}); }
  ibv_wc await_completion() const { return endpoint_.await_completion(); }

  // Returns how many completions there were.
  int poll(auto visit) const {
    std::array<ibv_wc, 16> done;
    const int count = ibv_poll_cq(qp_->send_cq, done.size(), done.data());
    require(count >= 0, "ibv_poll_cq");
    for (const ibv_wc& each : std::span{done}.first(count)) {
      require(each.status == IBV_WC_SUCCESS, "a completion");
      visit(each);
    }
    return count;
  }
  int poll() const {
    return poll([](const ibv_wc&) {});
  }

  // The first process ends a run with an empty SEND.
  void finish() const { post(IBV_WR_SEND, 0, 0); }
  void poll_until_finished() const {
    receive(0, 0);
    await_completion();
  }

 private:
  static std::size_t whole_pages(std::size_t size) { return (size + page_size() - 1) / page_size() * page_size(); }

  ProcessPair pair_;
  Endpoint endpoint_;
  char* outgoing_;
  char* incoming_;
  const ibv_mr* mr_;
  ibv_qp* qp_;
  RemoteBuffer peer_{};
};

// Half a round trip. Each end watches its memory between polls, as MPI's eager protocols do.
double write_latency(std::size_t) {
  constexpr std::uint64_t kLast = ~std::uint64_t{0};
  const End end{kWord};
  std::uint64_t turn = 0;
  const auto send = [&](std::uint64_t value) {
    end.word(end.outgoing()).store(value, std::memory_order_relaxed);
    end.post(IBV_WR_RDMA_WRITE, 0, kWord);
  };
  const auto await_turn = [&] {
    std::uint64_t arrived = 0;
    do end.poll();
    while ((arrived = end.word(end.incoming()).load()) == turn);
    require(arrived == ++turn || arrived == kLast, "checking the data");
    return arrived != kLast;
  };
  if (!end.is_first()) {
    while (await_turn()) send(turn);
    return 0;
  }
  const double round_trip = mean_time([&] { send(turn + 1), await_turn(); });
  send(kLast);
  end.await_completion();
  return round_trip / 2;
}

// From the post to the completion, which is a whole round trip.
double atomic_latency(std::size_t) {
  const End end{kWord};
  if (!end.is_first()) return end.poll_until_finished(), 0;
  std::uint64_t added = 0;
  const double time = mean_time([&] {
    end.post(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, kWord);
    end.await_completion();
    require(end.word(end.outgoing()).load() == added++, "checking the data");
  });
  end.finish();
  return time;
}

// The time for each of a stream of numbered words, of which every 16th is signalled.
template <ibv_wr_opcode Opcode>
double small_stream_time(std::size_t) {
  constexpr std::uint32_t kSignalledEvery = 16, kPlaces = 4 * kWindow;
  const End end{kPlaces * kWord};
  std::uint64_t posted = 0, completed = 0;
  if (end.is_first()) {
    const double time = mean_time([&] {
      while (posted - completed == kWindow) completed += kSignalledEvery * end.poll();
      end.word(end.outgoing(), posted % kPlaces).store(posted, std::memory_order_relaxed);
      end.post(Opcode, posted % kPlaces * kWord, kWord, (posted + 1) % kSignalledEvery == 0);
      ++posted;
    });
    while (completed != posted) completed += kSignalledEvery * end.poll();
    end.finish();
    return time;
  }
  if (Opcode == IBV_WR_RDMA_WRITE) {
    end.poll_until_finished();
    std::span words{reinterpret_cast<std::uint64_t*>(end.incoming()), kPlaces};
    std::ranges::rotate(words, std::ranges::min_element(words));
    require(std::ranges::adjacent_find(words, [](auto a, auto b) { return b != a + 1; }) == words.end(),
            "checking the data");
    return 0;
  }
  for (; posted != kPlaces; ++posted) end.receive(posted * kWord, kWord);
  bool is_finished = false;
  while (!is_finished) {
    end.poll([&](const ibv_wc& done) {
      is_finished = done.byte_len == 0;
      require(is_finished || end.word(end.incoming(), completed % kPlaces).load() == completed, "checking the data");
      end.receive(completed++ % kPlaces * kWord, kWord);
    });
  }
  return 0;
}

// Reads every byte, and spoils the message, so that the next one has to arrive whole to pass.
void consume(char* message, std::size_t size) {
  require(message[0] == 1 && std::memcmp(message, message + 1, size - 1) == 0, "checking the data");
  for (std::size_t offset = 0; offset < size; offset += 32 << 10) message[offset] = 0;
}

// The time for each message of a stream. With one receive fewer than buffers, a WRITE cannot reach a buffer in use.
template <ibv_wr_opcode Opcode>
double large_stream_time(std::size_t size) {
  const End end{kBuffers * size};
  std::size_t posted = 0;
  if (!end.is_first()) {
    for (; posted != kBuffers - 1; ++posted) end.receive(posted * size, size);
    for (ibv_wc done = end.await_completion(); done.byte_len != 0; done = end.await_completion()) {
      consume(reinterpret_cast<char*>(done.wr_id), size);
      end.receive(posted++ % kBuffers * size, size);
    }
    return 0;
  }
  const auto post = [&] { end.post(Opcode, posted++ % kBuffers * size, size); };
  post();
  const double time = mean_time([&] { post(), end.await_completion(); });
  end.finish();
  end.await_completion(), end.await_completion();
  return time;
}

// Here it is the requester that gets the bytes, and so reads them.
double read_stream_time(std::size_t size) {
  const End end{kBuffers * size};
  std::memset(end.incoming(), 1, kBuffers * size);
  std::memset(end.outgoing(), 0, kBuffers * size);
  end.meet();
  if (!end.is_first()) return end.poll_until_finished(), 0;
  std::size_t posted = 0;
  const auto post = [&] { end.post(IBV_WR_RDMA_READ, posted++ % kBuffers * size, size); };
  post();
  const double time = mean_time([&] {
    post();
    consume(reinterpret_cast<char*>(end.await_completion().wr_id), size);
  });
  end.finish();
  end.await_completion(), end.await_completion();
  return time;
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  return print_measurement({{"write-latency", write_latency},
                            {"atomic-latency", atomic_latency},
                            {"write-rate", small_stream_time<IBV_WR_RDMA_WRITE>},
                            {"send-rate", small_stream_time<IBV_WR_SEND>},
                            {"send", large_stream_time<IBV_WR_SEND>},
                            {"write", large_stream_time<IBV_WR_RDMA_WRITE_WITH_IMM>},
                            {"read", read_stream_time}},
                           argc, argv);
}
