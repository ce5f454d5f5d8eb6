// What perftest does not measure. Written on the public verbs alone. Times are in seconds and sizes in bytes.
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "endpoint.hpp"
#include "measuring.hpp"

namespace verbena::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBuffersInFlight = 4;

// Receives until an empty message comes. Each buffer starts `skew` bytes into a page.
void receive_all(const Endpoint& endpoint, ibv_qp* qp, std::size_t size, std::size_t skew, auto consume) {
  const std::size_t stride = size + page_size();
  char* buffers = touched_pages(kBuffersInFlight * stride);
  const ibv_mr* mr = endpoint.register_memory(buffers, kBuffersInFlight * stride);
  for (std::size_t index = 0; index < kBuffersInFlight; ++index)
    post_receive(qp, mr, {buffers + index * stride + skew, size});
  for (ibv_wc done = endpoint.await_completion(); done.byte_len != 0; done = endpoint.await_completion()) {
    const std::span message{reinterpret_cast<char*>(done.wr_id), size};
    consume(message);
    post_receive(qp, mr, message);
  }
}

// The time for each message of a stream between threaded programs. The target lies 16 bytes further into its page than
// the source, which is the worst case for memcpy, and the receiver checks every byte.
double stream_time(std::size_t size) {
  const ProcessPair pair;
  std::thread{[] { std::this_thread::sleep_for(1h); }}.detach();
  const Endpoint endpoint;
  ibv_qp* qp = endpoint.connect_qps(pair, 1)[0];
  const std::span source{touched_pages(size), size};
  std::ranges::fill(source, 0x5a);
  if (!pair.is_first()) {
    receive_all(endpoint, qp, size, 16, [&](std::span<char> message) {
      require(message[0] == source[0] && std::memcmp(message.data(), &message[1], size - 1) == 0, "checking the data");
      message[0] = 0;
    });
    return 0;
  }
  const ibv_mr* mr = endpoint.register_memory(source.data(), size);
  for (std::size_t count = 1; count < kBuffersInFlight; ++count) post_send(qp, mr, source);
  const double time = mean_time([&] {
    post_send(qp, mr, source);
    endpoint.await_completion();
  });
  post_send(qp, mr, source.first(0));
  for (std::size_t count = 0; count < kBuffersInFlight; ++count) endpoint.await_completion();
  return time;
}

// The time to register a buffer, send it once and deregister it.
double churn_time(std::size_t size) {
  const ProcessPair pair;
  const Endpoint endpoint;
  ibv_qp* qp = endpoint.connect_qps(pair, 1)[0];
  if (!pair.is_first()) {
    receive_all(endpoint, qp, size, 0, [](auto) {});
    return 0;
  }
  char* buffer = touched_pages(size);
  const auto send_once = [&](std::size_t length) {
    ibv_mr* mr = endpoint.register_memory(buffer, size);
    post_send(qp, mr, {buffer, length});
    endpoint.await_completion();
    require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr");
  };
  const double time = mean_time([&] { send_once(size); });
  send_once(0);
  return time;
}

// Half a round trip of 8 bytes. `count` connected QPs share one CQ, and `active` of them take turns.
double ping_pong_time(std::size_t count, std::size_t active) {
  const ProcessPair pair;
  const Endpoint endpoint;
  const auto qps = endpoint.connect_qps(pair, count);
  char* pages = touched_pages(2 * page_size());
  const ibv_mr* mr = endpoint.register_memory(pages, 2 * page_size());
  const std::span outgoing{pages, 8}, incoming{pages + page_size(), 8};
  for (ibv_qp* qp : qps) post_receive(qp, mr, incoming), post_receive(qp, mr, incoming);
  const auto await_message = [&] {
    for (;;) {
      if (const ibv_wc done = endpoint.await_completion(); done.opcode == IBV_WC_RECV) return done.byte_len;
    }
  };
  pair.meet();
  std::size_t turn = 0;
  const auto send = [&](std::span<char> bytes) {
    ibv_qp* qp = qps[turn];
    post_send(qp, mr, bytes);
    turn = turn + 1 == active ? 0 : turn + 1;
    return qp;
  };
  if (!pair.is_first()) {
    while (await_message() != 0) post_receive(send(outgoing), mr, incoming);
    return 0;
  }
  const double round_trip = mean_time([&] {
    post_receive(send(outgoing), mr, incoming);
    await_message();
  });
  send(outgoing.first(0));
  return round_trip / 2;
}

double open_time(std::size_t) {
  const auto start = Clock::now();
  const Endpoint endpoint;
  return seconds_since(start);
}

// Calls `reading` in a connected program that has sent a message and then fallen idle.
double while_idle(auto reading) {
  const ProcessPair pair;
  const Endpoint endpoint;
  ibv_qp* qp = endpoint.connect_qps(pair, 1)[0];
  const std::span message{touched_pages(8), 8};
  const ibv_mr* mr = endpoint.register_memory(message.data(), message.size());
  pair.is_first() ? post_send(qp, mr, message) : post_receive(qp, mr, message);
  endpoint.await_completion();
  std::this_thread::sleep_for(100ms);
  return reading();
}

// How much the threads other than this one add to a figure of getrusage.
double idle_usage(auto figure) {
  const auto others = [&] {
    rusage thread{}, process{};
    getrusage(RUSAGE_THREAD, &thread);
    getrusage(RUSAGE_SELF, &process);
    return figure(process) - figure(thread);
  };
  return while_idle([&] {
    const double before = others();
    std::this_thread::sleep_for(500ms);
    return std::max(0.0, others() - before);
  });
}

double idle_wake_ups(std::size_t) {
  return idle_usage([](const rusage& usage) { return static_cast<double>(usage.ru_nvcsw + usage.ru_nivcsw); });
}

double idle_processor_time(std::size_t) {
  const double microseconds = idle_usage([](const rusage& usage) {
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e6 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
  });
  return std::floor(microseconds / 1e3) / 1e3;  // The readings are microseconds apart themselves.
}

double idle_resident_bytes(std::size_t) {
  return while_idle([] { return resident_bytes(); });
}

// How much `reading` grows while `count` objects are made, under the usual limit of 1,024 descriptors.
double growth(std::size_t count, auto reading, auto make) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = 1024;
  require(setrlimit(RLIMIT_NOFILE, &files) == 0, "setrlimit");
  const Endpoint endpoint;
  const double before = reading();
  for (std::size_t index = 0; index < count; ++index) make(endpoint, index);
  return reading() - before;
}

double now() { return seconds_since({}); }

void make_connected_qp(const Endpoint& endpoint, std::size_t) {
  ibv_qp* qp = endpoint.create_qp(1);
  endpoint.connect(qp, qp->qp_num);
}

double create_qps_time(std::size_t count) { return growth(count, now, make_connected_qp); }

double bytes_of_a_qp(std::size_t count) {
  return growth(
             count, [] { return resident_bytes(); }, make_connected_qp) /
         count;
}

double create_mrs_time(std::size_t count) {
  char* pages = touched_pages(count * page_size());
  return growth(count, now, [=](const Endpoint& endpoint, std::size_t index) {
    endpoint.register_memory(pages + index * page_size(), page_size());
  });
}

// The time to register memory that is in use, for the first time, and deregister it.
double registration_time(std::size_t size) {
  const Endpoint endpoint;
  endpoint.register_memory(touched_pages(page_size()), page_size());
  char* pages = touched_pages(size);
  const auto start = Clock::now();
  require(ibv_dereg_mr(endpoint.register_memory(pages, size)) == 0, "ibv_dereg_mr");
  return seconds_since(start);
}

// How much of a fresh range is resident once it is registered, and again once it is deregistered.
double bytes_touched_by_registration(std::size_t size) {
  const Endpoint endpoint;
  char* pages = untouched_pages(size);
  const auto resident = [&] {
    std::vector<unsigned char> flags(size / page_size());
    require(mincore(pages, size, flags.data()) == 0, "mincore");
    return static_cast<double>(std::ranges::count_if(flags, [](auto flag) { return (flag & 1) != 0; }) * page_size());
  };
  ibv_mr* mr = endpoint.register_memory(pages, size);
  const double while_registered = resident();
  require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr");
  return std::max(while_registered, resident());
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  return print_measurement({{"stream", stream_time},
                            {"churn", churn_time},
                            {"ping-pong", [](std::size_t count) { return ping_pong_time(count, 1); }},
                            {"ping-pong-in-turn", [](std::size_t count) { return ping_pong_time(count, count); }},
                            {"open", open_time},
                            {"idle-wake-ups", idle_wake_ups},
                            {"idle-processor", idle_processor_time},
                            {"idle-resident", idle_resident_bytes},
                            {"create-qps", create_qps_time},
                            {"qp-bytes", bytes_of_a_qp},
                            {"create-mrs", create_mrs_time},
                            {"register", registration_time},
                            {"register-untouched", bytes_touched_by_registration}},
                           argc, argv);
}
