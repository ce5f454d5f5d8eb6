// Two threads write and read one TCP connection, and a child process echoes. It goes on until the file that the
// argument names, the log of the socket switch, is not empty, and then some more.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <thread>

#include "check.hpp"

namespace {

constexpr std::size_t kPiece = 20'000;
constexpr int kPiecesAfterMove = 40;

void echo(int connection) {
  std::array<unsigned char, kPiece> bytes;
  for (ssize_t size = 0; (size = read(connection, bytes.data(), bytes.size())) > 0;) {
    check(write(connection, bytes.data(), size) == size, "the echo");
  }
  close(connection);
}

void write_until_moved(int connection, const char* log, std::size_t& total) {
  std::array<unsigned char, kPiece> bytes;
  struct stat logged {};
  for (int left = kPiecesAfterMove; left > 0; left -= stat(log, &logged) == 0 && logged.st_size > 0 ? 1 : 0) {
    for (unsigned char& byte : bytes) byte = total++ % 251;
    check(write(connection, bytes.data(), bytes.size()) == kPiece, "write");
  }
  shutdown(connection, SHUT_WR);
}

std::size_t read_to_the_end(int connection) {
  for (std::size_t total = 0;;) {
    std::array<unsigned char, kPiece> bytes;
    const ssize_t size = read(connection, bytes.data(), bytes.size());
    if (size <= 0) return total;
    for (ssize_t at = 0; at < size; ++at) check(bytes[at] == total++ % 251, "the echoed bytes");
  }
}

}  // namespace

int main(int argc, char** argv) {
  check(argc == 2, "the argument is the log");
  sockaddr_in own{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&own);
  socklen_t size = sizeof own;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  check(bind(listener, address, size) == 0 && listen(listener, 1) == 0, "listen");
  check(getsockname(listener, address, &size) == 0, "getsockname");
  if (fork() == 0) {
    echo(accept(listener, nullptr, nullptr));
    return 0;
  }

  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  check(connect(connection, address, size) == 0, "connect");
  std::size_t written = 0;
  std::thread writer{write_until_moved, connection, argv[1], std::ref(written)};
  const std::size_t echoed = read_to_the_end(connection);
  writer.join();
  close(connection);
  int status = 0;
  check(echoed == written && wait(&status) > 0 && status == 0, "the child echoed everything");
  std::puts("echoed");
}
