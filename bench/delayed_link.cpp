// Two new network namespaces, joined by a link that delays every packet: netem for a kernel that has only TUN.
// Run it under `unshare --map-root-user`. It prints the path of each end's namespace for nsenter, and lasts a minute.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <thread>
#include <vector>

#include "measuring.hpp"

namespace verbena::bench {
namespace {

// With smaller packets this program would be the limit, and a window of 4 MiB would overflow the 500 that TUN queues.
constexpr int kMtu = 9000;

sockaddr ipv4(const char* text) {
  sockaddr_in address{.sin_family = AF_INET};
  errno = EINVAL;
  require(inet_pton(AF_INET, text, &address.sin_addr) == 1, text);
  sockaddr general{};
  std::memcpy(&general, &address, sizeof address);
  return general;
}

void set_tcp(const std::string& name, const char* value) {
  require(static_cast<bool>(std::ofstream{"/proc/sys/net/ipv4/tcp_" + name} << value << std::flush), name.c_str());
}

// Under BBR short runs differ by a tenth. The window is bounded by the send buffer, at Linux's default maximum.
void make_tcp_steady() {
  set_tcp("congestion_control", "reno");
  set_tcp("wmem", "4096 4194304 4194304");
  set_tcp("rmem", "4096 2097152 33554432");
}

// Moves this process to a new namespace, and returns the TUN device that it makes there.
int make_end(const char* address, const char* peer) {
  require(unshare(CLONE_NEWNET) == 0, "making a network namespace");
  make_tcp_steady();
  const int tun = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  require(tun >= 0, "/dev/net/tun");
  const int control = socket(AF_INET, SOCK_DGRAM, 0);
  const auto set = [](int fd, unsigned long what, decltype(ifreq::ifr_ifru) value, const char* device = "delayed") {
    ifreq request{.ifr_ifru = value};
    std::snprintf(request.ifr_name, sizeof request.ifr_name, "%s", device);
    require(ioctl(fd, what, &request) == 0, "setting up the link");
  };
  set(tun, TUNSETIFF, {.ifru_flags = IFF_TUN | IFF_NO_PI});
  set(control, SIOCSIFMTU, {.ifru_mtu = kMtu});
  set(control, SIOCSIFADDR, {.ifru_addr = ipv4(address)});
  set(control, SIOCSIFDSTADDR, {.ifru_dstaddr = ipv4(peer)});
  set(control, SIOCSIFFLAGS, {.ifru_flags = IFF_UP});
  set(control, SIOCSIFFLAGS, {.ifru_flags = IFF_UP}, "lo");
  close(control);
  return tun;
}

// The descriptor stays open, so the path holds after this process has left the namespace.
std::string path_of_this_namespace() {
  const int fd = open("/proc/self/ns/net", O_RDONLY);
  require(fd >= 0, "/proc/self/ns/net");
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(fd);
}

void await_packet(int tun, Clock::time_point deadline) {
  const auto nanoseconds = std::max<long>(std::chrono::nanoseconds{deadline - Clock::now()}.count(), 0);
  const timespec timeout{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
  pollfd readable{.fd = tun, .events = POLLIN};
  ppoll(&readable, 1, &timeout, nullptr);
}

void forward(int from, int to, Clock::duration delay, Clock::time_point end) {
  struct Packet {
    Clock::time_point due;
    std::vector<char> bytes;
  };
  std::deque<Packet> in_flight;
  std::array<char, kMtu> buffer{};
  while (Clock::now() < end) {
    if (const ssize_t size = read(from, buffer.data(), buffer.size()); size > 0) {
      in_flight.push_back({Clock::now() + delay, {buffer.data(), buffer.data() + size}});
    } else {
      require(errno == EAGAIN, "reading a packet");
      await_packet(from, in_flight.empty() ? end : in_flight.front().due);
    }
    for (; !in_flight.empty() && in_flight.front().due <= Clock::now(); in_flight.pop_front()) {
      require(write(to, in_flight.front().bytes.data(), in_flight.front().bytes.size()) > 0, "writing a packet");
    }
  }
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  const std::chrono::milliseconds delay{argc == 4 ? std::atoi(argv[1]) : 0};
  if (delay.count() < 1) {
    std::fprintf(stderr, "usage: %s MILLISECONDS_EACH_WAY FIRST_ADDRESS SECOND_ADDRESS\n", argv[0]);
    return 2;
  }
  const int first = make_end(argv[2], argv[3]);
  const std::string first_path = path_of_this_namespace();
  const int second = make_end(argv[3], argv[2]);
  std::printf("%s %s\n", first_path.c_str(), path_of_this_namespace().c_str());
  std::fflush(stdout);

  const auto end = Clock::now() + std::chrono::minutes{1};
  const std::jthread back{forward, second, first, delay, end};
  forward(first, second, delay, end);
}
