// Goes on with a connection where another process has left off.
//
//   socket_inheritor DESCRIPTOR|passed IN_SEED IN_START IN_SIZE OUT_SEED OUT_START OUT_SIZE
//
// With `passed`, the connection comes through a Unix socket on its standard input. It exits with the errno that
// ended its reading early, and with 255 for a wrong byte or an early end of file.
#include <unistd.h>

#include <array>
#include <cstring>

#include "sockets/socket.hpp"

using namespace verbena::test;

namespace {

int receive_descriptor(int channel) {
  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  checked(recvmsg(channel, &message, 0));
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(must(CMSG_FIRSTHDR(&message))), sizeof fd);
  return fd;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 8) give_up("it takes seven arguments");
  start_watchdog();
  const auto number = [argv](int index) { return std::stoull(argv[index]); };
  Socket socket{.fd = std::string_view{argv[1]} == "passed" ? receive_descriptor(STDIN_FILENO) : std::stoi(argv[1]),
                .outgoing = {number(5), number(6)},
                .incoming = {number(2), number(3)}};
  for (std::size_t left = number(4); left > 0;) {
    const long received = socket.try_receive(left, 0);
    if (received == 0) give_up("the stream ended " + std::to_string(left) + " bytes early");
    if (received < 0) return static_cast<int>(-received);
    left -= received;
  }
  socket.send(number(7));
  return 0;
} catch (const std::exception& exception) {
  std::fprintf(stderr, "socket_inheritor: %s\n", exception.what());
  return 255;
}
