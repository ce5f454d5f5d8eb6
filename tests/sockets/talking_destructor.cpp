// A library under librdmacm's name. Its destructor makes the process's first connection, which the switch would move.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>

namespace {

[[gnu::constructor]] void announce() { std::puts("constructed"); }

[[gnu::destructor]] void talk() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  char byte = 0;
  if (bind(listener, any, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, any, &size) == 0 &&
      connect(client, any, size) == 0 && write(client, "x", 1) == 1 &&
      read(accept(listener, nullptr, nullptr), &byte, 1) == 1) {
    std::printf("read %c\n", byte);
  }
  usleep(100'000);  // For the switch's thread to act.
}

}  // namespace
