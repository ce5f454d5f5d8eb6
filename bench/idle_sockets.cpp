// What idle TCP connections cost the process that holds them. Run under the socket switch, it shows the switch's share.
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>
#include <ctime>
#include <vector>

#include "measuring.hpp"

namespace verbena::bench {
namespace {

void watch(int epoll, int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  require(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0, "epoll_ctl");
}

[[noreturn]] void echo_for_ever(int listener) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int epoll = epoll_create1(0);
  watch(epoll, listener);
  std::vector<char> bytes(1 << 16);
  for (epoll_event event{}; epoll_wait(epoll, &event, 1, -1) == 1;) {
    const int fd = event.data.fd;
    if (fd == listener) {
      watch(epoll, accept(listener, nullptr, nullptr));
    } else if (const ssize_t size = read(fd, bytes.data(), bytes.size()); size <= 0) {
      break;
    } else {
      require(write(fd, bytes.data(), size) == size, "write");
    }
  }
  std::_Exit(0);
}

// Connections to a child that echoes, all in one epoll instance as a server would have them.
class Connections {
 public:
  explicit Connections(std::size_t count) : sockets_(count) {
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof address_;
    require(bind(listener, address(), length) == 0 && listen(listener, SOMAXCONN) == 0 &&
                getsockname(listener, address(), &length) == 0,
            "listening");
    if (fork() == 0) echo_for_ever(listener);
    epoll_ = epoll_create1(0);
  }

  void open() {
    for (int& fd : sockets_) {
      fd = socket(AF_INET, SOCK_STREAM, 0);
      require(connect(fd, address(), sizeof address_) == 0, "connect");
      watch(epoll_, fd);
      round_trip(fd, 1);
    }
  }

  void carry_on_each(std::size_t size) {
    for (const int fd : sockets_) {
      for (std::size_t done = 0; done < size; done += bytes_.size()) round_trip(fd, bytes_.size());
    }
  }

  // The processor time of all threads while this one waits in vain.
  double idle_for(int milliseconds) const {
    const std::clock_t before = std::clock();
    epoll_event event{};
    require(epoll_wait(epoll_, &event, 1, milliseconds) == 0, "epoll_wait");
    return static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  }

  void await_end_of_moves() const {
    while (idle_for(200) > 0.005) continue;
  }

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  void round_trip(int fd, std::size_t size) {
    const auto whole = static_cast<ssize_t>(size);
    require(write(fd, bytes_.data(), size) == whole && recv(fd, bytes_.data(), size, MSG_WAITALL) == whole, "echo");
  }

  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  std::vector<int> sockets_;
  std::vector<char> bytes_ = std::vector<char>(1 << 15);
  int epoll_ = -1;
};

double bytes_of_each(std::size_t count) {
  Connections connections{count};
  const double before = resident_bytes();
  connections.open();
  return (resident_bytes() - before) / static_cast<double>(count);
}

double processor_time(std::size_t count) {
  Connections connections{count};
  connections.open();
  connections.await_end_of_moves();
  return connections.idle_for(500);
}

// Each ring is mapped by both ends, so this process's proportional share is the size of its own.
double shared_bytes(std::size_t count) {
  Connections connections{count};
  connections.open();
  connections.await_end_of_moves();
  connections.carry_on_each(std::size_t{256} << 10);
  std::ifstream totals{"/proc/self/smaps_rollup"};
  std::string word;
  while (totals >> word && word != "Pss_Shmem:") continue;
  double kibibytes = 0;
  require(static_cast<bool>(totals >> kibibytes), "/proc/self/smaps_rollup");
  return kibibytes * 1024;
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  return print_measurement({{"bytes", bytes_of_each}, {"processor", processor_time}, {"shared", shared_bytes}}, argc,
                           argv);
}
