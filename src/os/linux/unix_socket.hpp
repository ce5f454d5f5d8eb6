// Unix sockets and their addresses.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string_view>

#include "os/linux/descriptors.hpp"

namespace verbena::os {

// A name that is too long is cut short.
class UnixAddress {
 public:
  static UnixAddress of_path(std::string_view path) { return {path, 0}; }
  static UnixAddress abstract(std::string_view name) { return {name, 1}; }

  // `call` is bind or connect.
  bool pass_to(int (*call)(int, const sockaddr*, socklen_t), const Fd& socket) const {
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&address_), length_) == 0;
  }

 private:
  UnixAddress(std::string_view name, std::size_t start)
      : length_(offsetof(sockaddr_un, sun_path) + 1 +
                name.copy(&address_.sun_path[start], sizeof address_.sun_path - 1)) {}

  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t length_;
};

// Non-blocking, so that a stranger who never accepts cannot hold up a connect.
inline Result<Fd> open_unix_socket(int type) {
  return make_fd("socket", socket, AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

inline Result<Fd> listen_at_address(const UnixAddress& address) {
  VERBENA_TRY_LET(socket, open_unix_socket(SOCK_SEQPACKET));
  if (!address.pass_to(bind, socket)) return Error::from_errno("bind");
  if (listen(socket.get(), SOMAXCONN) != 0) return Error::from_errno("listen");
  return std::move(socket);
}

}  // namespace verbena::os
