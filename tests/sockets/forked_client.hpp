#pragma once

#include "sockets/connection.hpp"

namespace verbena::test {

inline constexpr std::size_t kLeftUnread = 3000;

// For work that ends its process, or spoils it. A forked child connects to an echo server, moves the connection, and
// begins `work` with kLeftUnread bytes waiting. Returns the child's wait status.
template <class Work>
int status_of_client(Process& client, Process& server, Path path, const Work& work) {
  const Listener listener = server.run([] { return Listener::at(Address::of("127.0.0.1")); });
  const auto echoing = server.start([=] { return Socket::accept_from(listener).echo(); });
  const int status = client.run([=] {
    return exit_status_of(in_fork([&] {
      Socket s = Socket::connect_to(listener.address);
      if (path == Path::Switched) s.move_with_echo();
      s.send(kLeftUnread);
      s.await_unread(kLeftUnread);
      work(s);
    }));
  });
  EXPECT_EQ(echoing.get(), 0);
  return status;
}

}  // namespace verbena::test
