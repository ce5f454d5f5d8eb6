// Requests and replies of 8 bytes over TCP on loopback, with a thread at each end of each blocking connection.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <numeric>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "measuring.hpp"

namespace verbena::bench {
namespace {

constexpr std::chrono::seconds kRunTime{1};
constexpr int kMostThreads = 1000;

int without_delay(int fd) {
  const int on = 1;
  require(fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "making a connection");
  return fd;
}

void send_word(int fd, std::uint64_t word) { require(send(fd, &word, sizeof word, 0) == sizeof word, "send"); }

// Empty at the end of the stream.
std::optional<std::uint64_t> receive_word(int fd) {
  std::uint64_t word = 0;
  const ssize_t size = recv(fd, &word, sizeof word, MSG_WAITALL);
  require(size == 0 || size == sizeof word, "recv");
  return size == 0 ? std::nullopt : std::optional{word};
}

void serve(const sockaddr_in& address, int count) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  require(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
              listen(listener, SOMAXCONN) == 0,
          "listening");
  std::vector<std::jthread> threads(count);
  for (auto& thread : threads) {
    thread = std::jthread{[fd = without_delay(accept(listener, nullptr, nullptr))] {
      while (const auto request = receive_word(fd)) send_word(fd, ~*request);
    }};
  }
}

// No two requests of a run are alike, so a reply that is stale or another thread's is noticed.
std::uint64_t ask_until(const std::atomic<bool>& is_over, int fd) {
  std::uint64_t done = 0;
  for (; !is_over; ++done) {
    const std::uint64_t request = static_cast<std::uint64_t>(fd) << 48 | done;
    send_word(fd, request);
    const bool is_right = receive_word(fd) == ~request;
    errno = EBADMSG;
    require(is_right, "a reply is wrong or missing");
  }
  return done;
}

void ask(const sockaddr_in& address, int count) {
  std::vector<int> sockets(count);
  for (int& fd : sockets) {
    fd = without_delay(socket(AF_INET, SOCK_STREAM, 0));
    require(connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "connect");
  }

  std::atomic<bool> is_over = false;
  std::vector<std::uint64_t> requests(count);
  std::vector<std::thread> threads(count);
  const auto start = Clock::now();
  for (int i = 0; i < count; ++i) threads[i] = std::thread{[&, i] { requests[i] = ask_until(is_over, sockets[i]); }};
  std::this_thread::sleep_until(start + kRunTime);
  is_over = true;
  for (auto& thread : threads) thread.join();

  const double seconds = seconds_since(start);
  const std::uint64_t total = std::reduce(requests.begin(), requests.end());
  const auto [slowest, fastest] = std::ranges::minmax(requests);
  std::printf("rate=%.1f requests=%" PRIu64 " slowest_thread=%" PRIu64 " fastest_thread=%" PRIu64 "\n",
              static_cast<double>(total) / seconds, total, slowest, fastest);
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  const std::string_view role = argc == 4 ? argv[1] : "";
  const int port = argc == 4 ? std::atoi(argv[2]) : 0, threads = argc == 4 ? std::atoi(argv[3]) : 0;
  if ((role != "server" && role != "client") || port < 1 || port > UINT16_MAX || threads < 1 ||
      threads > kMostThreads) {
    std::fprintf(stderr, "usage: %s server|client PORT THREADS, with 1 to %d threads\n", argv[0], kMostThreads);
    return 2;
  }
  alarm(60);
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  (role == "server" ? serve : ask)(address, threads);
}
