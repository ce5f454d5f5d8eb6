// Bounces numbered messages over NetworkDirect. Both ends sleep while they wait.
//
//   nd_ping_pong echo 127.0.0.1 7471 &
//   nd_ping_pong ping 127.0.0.1 7471 1000
#include <charconv>
#include <chrono>
#include <string_view>

#include "nd_link.hpp"

namespace {

constexpr SIZE_T kSize = sizeof(std::uint64_t);

// Sends `number`, which is small enough to go inline and so needs no registered memory.
void send(Link& link, ND_RESULT& sent, std::uint64_t number) {
  const ND_SGE message{&number, kSize, nullptr};
  check(link.endpoint->Send(&sent, &message, 1, 0), "Send");
}

void expect_message(Link& link, ND_RESULT& received) {
  const ND_SGE room{link.memory(), kSize, link.region};
  check(link.endpoint->Receive(&received, &room, 1), "Receive");
}

std::uint64_t number_received(Link& link) {
  std::uint64_t number = 0;
  std::memcpy(&number, link.memory(), kSize);
  return number;
}

// Whether that many requests succeeded before the peer went.
bool await_results(Link& link, int count) {
  while (count > 0 && link.next_result() != nullptr) --count;
  return count == 0;
}

void echo(Link& link) {
  ND_RESULT sent, received;
  expect_message(link, received);
  link.accept();
  std::uint64_t echoes = 0;
  for (; await_results(link, echoes == 0 ? 1 : 2); ++echoes) {
    const std::uint64_t number = number_received(link);
    expect_message(link, received);
    send(link, sent, number);
  }
  std::printf("echoed %ju messages\n", std::uintmax_t{echoes});
}

void ping(Link& link, std::uint64_t count) {
  ND_RESULT sent, received;
  link.connect();
  const auto start = std::chrono::steady_clock::now();
  for (std::uint64_t number = 1; number <= count; ++number) {
    expect_message(link, received);
    send(link, sent, number);
    if (!await_results(link, 2)) fail("ping", "the peer has gone");
    if (number_received(link) != number) fail("ping", "the echo differs");
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::printf("%ju round trips of %.1f us\n", std::uintmax_t{count}, time.count() / count);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string_view> words{argv, argv + argc};
  std::uint64_t count = 0;
  const bool echoes = argc == 4 && words[1] == "echo";
  const bool pings = argc == 5 && words[1] == "ping" &&
                     std::from_chars(words[4].begin(), words[4].end(), count).ptr == words[4].end() && count != 0;
  if (!echoes && !pings) fail("usage", "nd_ping_pong echo ADDRESS PORT, or nd_ping_pong ping ADDRESS PORT COUNT");
  Link link{argv[2], argv[3], kSize};
  echoes ? echo(link) : ping(link, count);
}
