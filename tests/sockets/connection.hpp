// Connections between child processes, with the switch or without, and the fixture that most socket tests use.
#pragma once

#include <gmock/gmock.h>

#include <future>

#include "sockets/socket.hpp"
#include "support/child.hpp"

namespace verbena::test {

// Most tests run on both, so what they expect of the switch is what the kernel does.
enum class Path { Kernel, Switched };
inline void PrintTo(Path path, std::ostream* out) { *out << (path == Path::Kernel ? "Kernel" : "Switched"); }
#define ON_BOTH_PATHS(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(Path::Kernel, Path::Switched), testing::PrintToStringParamName())

inline constexpr std::size_t kAtOnce = 0;
inline constexpr std::optional<std::size_t> kByDefault;

// A child, with or without the switch, and what its switch has logged.
class Process : public Child {
 public:
  explicit Process(Path path, std::optional<std::size_t> move_after = kAtOnce);
  ~Process();

  Listener listen(const char* ip = "127.0.0.1", int flags = 0) {
    return run([address = Address::of(ip), flags] { return Listener::at(address, flags); });
  }
  void await_sleep() const;  // Of the thread that does the test's work.
  std::string log() const;

 private:
  Process(Path path, std::optional<std::size_t> move_after, std::string log_path);

  std::string log_path_;
};

// A socket in a process, which does the work that it is given: `side([](Socket& socket) { socket.send(5); })`.
class Side {
 public:
  Side(Process& home, const Socket& socket) : process(home), socket_(&home, socket) {}

  template <class Work>
  auto operator()(const Work& work) const {
    return socket_.start(work).get();
  }
  template <class Work>
  auto start(const Work& work) const {
    return socket_.start(work);
  }
  // Returns once the work sleeps, and fails if it has ended instead.
  template <class Work>
  auto block_in(const Work& work) const {
    auto pending = socket_.start(work);
    process.await_sleep();
    EXPECT_FALSE(pending.ready()) << "the call did not block";
    return pending;
  }

  void send(std::size_t size) const {
    socket_([=](Socket& s) { s.send(size); });
  }
  void receive(std::size_t size) const {
    socket_([=](Socket& s) { s.receive(size); });
  }
  void close() const {
    socket_([](Socket& s) { s.close(); });
  }
  void shutdown(int how) const {
    socket_([=](Socket& s) { must(::shutdown(s.fd, how)); });
  }
  void await(short events) const {
    socket_([=](Socket& s) { s.await(events); });
  }
  short readiness() const {
    return socket_([](Socket& s) { return s.readiness(); });
  }
  long try_receive(std::size_t size, int flags = MSG_DONTWAIT) const {
    return socket_([=](Socket& s) { return s.try_receive(size, flags); });
  }
  long try_send(std::size_t size) const {
    return socket_([=](Socket& s) { return s.try_send(size); });
  }

  Process& process;

 private:
  Remote<Socket> socket_;
};

// Between two processes, which may be the same one.
class Connection {
 public:
  Connection(Process& client, Process& server, const char* listen_at = "127.0.0.1", const char* connect_to = nullptr);
  Connection(Process& client, Process& server, const std::pair<Socket, Socket>& ends);

  void round_trip(std::size_t size = 1) const;
  std::uint64_t tcp_bytes_after_round_trips(int count) const;  // Of one byte each way. It counts earlier traffic too.
  void move() const;                                           // Makes round trips until they pass the kernel by.
  std::uint64_t carried_by_tcp() const;

  Side a, b;  // The client and the server.
};

// A test of one connection between two processes. On the switched path it has moved.
class OnConnection : public testing::TestWithParam<Path> {
 protected:
  OnConnection() { move_if_switched(); }

  bool is_switched() const { return GetParam() == Path::Switched; }
  void move_if_switched();
  void expect_nothing_went_by_tcp() const;  // Since the last move.

  Process client{GetParam()}, server{GetParam()};
  Connection connection{client, server};
  const Side &a = connection.a, &b = connection.b;

 private:
  std::uint64_t carried_before_ = 0;
};

// Like OnConnection, for what only the switch does.
class OnMovedConnection : public testing::Test {
 protected:
  OnMovedConnection() { connection.move(); }

  Process client{Path::Switched}, server{Path::Switched};
  Connection connection{client, server};
  const Side &a = connection.a, &b = connection.b;
};

bool is_asleep(pid_t thread);
std::vector<int> open_descriptors();  // In ascending order.

// Counts this process's signals of one kind from now on.
void count_signal(int number, int flags = 0);
int take_signal_count();

// Runs `work` in a forked child, which exits with 0 unless it throws.
pid_t in_fork(const std::function<void()>& work);
int exit_status_of(pid_t pid);

// A thread of the process that makes it, which by then sleeps in its work.
class Sleeper {
 public:
  explicit Sleeper(const std::function<long()>& work) {
    result_ = std::async(std::launch::async, [this, work] {
      id_ = gettid();
      return work();
    });
    if (!eventually([this] { return id_ != 0 && is_asleep(id_); })) give_up("the thread never slept");
  }
  long result() { return result_.get(); }

 private:
  std::atomic<pid_t> id_ = 0;
  std::future<long> result_;
};

inline constexpr std::size_t kLeftUnread = 3000;

// For work that ends its process, or spoils it. A forked child connects to an echo server, moves the connection, and
// begins `work` with kLeftUnread bytes waiting. Returns the child's wait status.
template <class Work>
int status_of_client(Process& client, Process& server, Path path, const Work& work) {
  const Listener listener = server.listen();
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
