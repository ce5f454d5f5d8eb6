// The best that the machine can do, to compare Verbena's figures with. Times are in seconds.
#include <arpa/inet.h>
#include <linux/futex.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "measuring.hpp"

namespace verbena::bench {
namespace {

// Half a round trip between two processors. Both functions take the side that calls them, 0 or 1, and the round.
double ping_pong_time(int steps, auto tell_other, auto await) {
  const std::jthread echo{[&] {
    pin_to_processor(1);
    for (int round = 1; round <= steps * kBatches; ++round) {
      await(1, round);
      tell_other(1, round);
    }
  }};
  pin_to_processor(0);
  int round = 0;
  const auto round_trip = [&] {
    tell_other(0, ++round);
    await(0, round);
  };
  return median_time(steps, round_trip) / 2;
}

// Each direction has a line of its own, as the two buffers of an RDMA ping-pong do.
struct alignas(128) Mailbox {
  std::atomic<int> round;
};

double cache_line_time(std::size_t) {
  static std::array<Mailbox, 2> boxes;
  return ping_pong_time(
      2000, [](int side, int round) { boxes[1 - side].round.store(round, std::memory_order_release); },
      [](int side, int round) {
        while (boxes[side].round.load(std::memory_order_acquire) != round) {
        }
      });
}

// The time from waking a thread that sleeps on another processor until it runs.
double thread_wake_time(std::size_t) {
  static std::array<Mailbox, 2> boxes;
  return ping_pong_time(
      100,
      [](int side, int round) {
        boxes[1 - side].round = round;
        syscall(SYS_futex, &boxes[1 - side].round, FUTEX_WAKE_PRIVATE, 1);
      },
      [](int side, int round) {
        while (boxes[side].round != round)
          syscall(SYS_futex, &boxes[side].round, FUTEX_WAIT_PRIVATE, round - 1, nullptr);
      });
}

// A UDP socket on loopback. It is unconnected, as RoCE needs for a known IP identification.
struct UdpEnd {
  UdpEnd() {
    socklen_t length = sizeof address;
    require(bind(fd, name(), length) == 0 && getsockname(fd, name(), &length) == 0, "binding a UDP socket");
  }
  sockaddr* name() { return reinterpret_cast<sockaddr*>(&address); }
  void set(int level, int option, int value) const {
    require(setsockopt(fd, level, option, &value, sizeof value) == 0, "setsockopt");
  }
  void send(UdpEnd& to, std::size_t size) const {
    require(sendto(fd, buffer, size, 0, to.name(), sizeof address) > 0, "sendto");
  }
  std::size_t poll() const { return std::max(0L, recv(fd, buffer, kBufferSize, MSG_DONTWAIT)); }

  static constexpr std::size_t kBufferSize = 1 << 16;
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int fd = socket(AF_INET, SOCK_DGRAM, 0);
  char* buffer = touched_pages(kBufferSize);
};

double udp_latency_time(std::size_t size) {
  std::array<UdpEnd, 2> ends;
  return ping_pong_time(
      500, [&](int side, int) { ends[side].send(ends[1 - side], size); },
      [&](int side, int) {
        while (ends[side].poll() == 0) {
        }
      });
}

// The time for `size` bytes to arrive, in an endless stream of full RoCE packets with offload at both ends.
double udp_stream_time(std::size_t size) {
  constexpr int kPacketSize = 4096 + 16, kSegments = 15;
  UdpEnd from, to;
  from.set(SOL_UDP, UDP_SEGMENT, kPacketSize);
  to.set(SOL_UDP, UDP_GRO, 1);
  to.set(SOL_SOCKET, SO_RCVBUF, 4 << 20);
  const std::jthread sender{[&](const std::stop_token& stop) {
    pin_to_processor(1);
    while (!stop.stop_requested()) from.send(to, kSegments * kPacketSize);
  }};
  pin_to_processor(0);
  std::size_t received = 0, awaited = 0;
  return median_time(50, [&] {
    for (awaited += size; received < awaited;) received += to.poll();
  });
}

double memcpy_time(std::size_t size) {
  char *from = touched_pages(size), *to = touched_pages(size);
  return median_time(50, [&] {
    std::memcpy(to, from, size);
    asm volatile("" ::: "memory");
  });
}

// The time to open `count` connections to another process on loopback, and then close them.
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
                            {"thread-wake", thread_wake_time},
                            {"udp-latency", udp_latency_time},
                            {"udp-stream", udp_stream_time},
                            {"memcpy", memcpy_time},
                            {"resident", resident_bytes},
                            {"tcp-connections", tcp_connections_time}},
                           argc, argv);
}
