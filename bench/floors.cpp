// What the machine can do at best, for Verbena's figures to stand beside. Times are in seconds.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "measuring.hpp"

namespace verbena::bench {
namespace {

constexpr int kBatches = 21;

// Of one call of `step`.
double median_time(int steps_in_a_batch, auto step) {
  std::array<double, kBatches> times{};
  for (double& time : times) {
    const auto start = Clock::now();
    for (int count = 0; count < steps_in_a_batch; ++count) step();
    time = seconds_since(start) / steps_in_a_batch;
  }
  std::ranges::sort(times);
  return times[kBatches / 2];
}

// Half a round trip. Each direction has a line of its own, as the two buffers of an RDMA ping-pong do.
double cache_line_time(std::size_t) {
  constexpr int kSteps = 2000;
  alignas(128) static std::atomic<int> ping, pong;
  const auto await = [](const std::atomic<int>& word, int value) {
    while (word.load(std::memory_order_acquire) != value) {
    }
  };
  const std::jthread echo{[&] {
    pin_to_processor(1);
    for (int count = 1; count <= kSteps * kBatches; ++count) {
      await(ping, count);
      pong.store(count, std::memory_order_release);
    }
  }};
  pin_to_processor(0);
  int count = 0;
  const auto round_trip = [&] {
    ping.store(++count, std::memory_order_release);
    await(pong, count);
  };
  return median_time(kSteps, round_trip) / 2;
}

double memcpy_time(std::size_t size) {
  char *from = touched_pages(size), *to = touched_pages(size);
  return median_time(50, [&] {
    std::memcpy(to, from, size);
    asm volatile("" ::: "memory");
  });
}

double cross_memory_time(std::size_t size) {
  const iovec from{touched_pages(size), size}, to{touched_pages(size), size};
  const pid_t self = getpid();
  return median_time(50, [&] { require(process_vm_writev(self, &from, 1, &to, 1, 0) > 0, "process_vm_writev"); });
}

// To open `count` connections to another process on loopback, and then close them.
double tcp_connections_time(std::size_t count) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  require(bind(listener, name, length) == 0 && listen(listener, SOMAXCONN) == 0, "listen");
  require(getsockname(listener, name, &length) == 0, "getsockname");
  std::vector<int> sockets(count);
  const pid_t server = fork();
  require(server >= 0, "fork");
  if (server == 0) {
    alarm(60);
    for (int& each : sockets) each = accept(listener, nullptr, nullptr);
    for (const int each : sockets) require(read(each, &length, 1) == 0 && close(each) == 0, "awaiting the end");
    std::_Exit(0);
  }
  const auto start = Clock::now();
  for (int& each : sockets) require(connect(each = socket(AF_INET, SOCK_STREAM, 0), name, length) == 0, "connect");
  for (const int each : sockets) close(each);
  int status = 0;
  require(waitpid(server, &status, 0) == server && status == 0, "the server");
  return seconds_since(start);
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  return print_measurement({{"cache-line", cache_line_time},
                            {"memcpy", memcpy_time},
                            {"resident", resident_bytes},
                            {"cross-memory", cross_memory_time},
                            {"tcp-connections", tcp_connections_time}},
                           argc, argv);
}
