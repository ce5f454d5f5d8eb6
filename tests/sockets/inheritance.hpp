// Every way in which a process can let another process, or calls that the switch does not see, use a socket.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "sockets/socket.hpp"

namespace verbena::test {

// What the inheritor does with a connection before its owner goes on.
struct Turn {
  std::size_t receives = 0, sends = 0;
};

struct HandOverMethod {
  const char* name;
  int (*lend)(Socket, Turn);  // Returns 0, or the errno that ended the reading early. Anything else throws.
  bool (*is_available)() = [] { return true; };
};

std::span<const HandOverMethod> hand_over_methods();

// Lends the socket, and moves its places in the streams past the turn.
int lend(std::size_t method, Socket& socket, Turn turn);
int lend_to_plain_program(Socket socket, Turn turn);  // One of the methods.

// The arguments of socket_inheritor.
class InheritorCommand {
 public:
  InheritorCommand(const Socket& socket, Turn turn, const std::string& descriptor = "0");
  InheritorCommand(const InheritorCommand&) = delete;
  InheritorCommand& operator=(const InheritorCommand&) = delete;

  const char* path() const { return pointers_[0]; }
  char* const* arguments() const { return pointers_.data(); }
  std::string for_shell() const;

 private:
  std::vector<std::string> words_;
  std::vector<char*> pointers_;
};

}  // namespace verbena::test
