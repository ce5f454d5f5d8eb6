#include "sockets/connection.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "os/linux/proc_file.hpp"

namespace verbena::test {
namespace {

std::string contents_of(const std::string& path) {
  std::ifstream file{path};
  return {std::istreambuf_iterator<char>{file}, {}};
}

std::string new_log_path() {
  static int count = 0;
  return std::filesystem::temp_directory_path() /
         ("sockets-" + std::to_string(getpid()) + "-" + std::to_string(++count) + ".log");
}

std::vector<std::string> environment_for(Path path, std::optional<std::size_t> move_after, const std::string& log) {
  if (path == Path::Kernel) return {};
  const auto library =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../../lib/verbena/libverbena-sockets.so";
  std::vector<std::string> settings{"LD_PRELOAD=" + library.string(), "VERBENA_SOCKETS=fabric",
                                    "VERBENA_SOCKETS_LOG=" + log};
  if (move_after) settings.push_back("VERBENA_SOCKETS_AFTER=" + std::to_string(*move_after));
  return settings;
}

std::pair<Socket, Socket> connect_ends(Process& client, Process& server, const char* listen_at,
                                       const char* connect_to) {
  const Listener listener = server.listen(listen_at);
  const Address target = Address::of(connect_to != nullptr ? connect_to : listen_at, listener.address.port());
  const Socket connected = client.run([target] {
    start_watchdog();
    return Socket::connect_to(target);
  });
  return {connected, server.run([listener] {
            start_watchdog();
            const Socket accepted = Socket::accept_from(listener);
            close(listener.fd);
            return accepted;
          })};
}

std::atomic<int> signal_count;

}  // namespace

Process::Process(Path path, std::optional<std::size_t> move_after) : Process(path, move_after, new_log_path()) {}

Process::Process(Path path, std::optional<std::size_t> move_after, std::string log_path)
    : Child(environment_for(path, move_after, log_path)), log_path_(std::move(log_path)) {}

Process::~Process() {
  constexpr std::size_t kShown = 1000;
  if (testing::Test::HasFailure() || std::uncaught_exceptions() > 0) {
    const std::string lines = log();
    std::puts(&lines[lines.size() - std::min(lines.size(), kShown)]);
  }
  unlink(log_path_.c_str());
}

void Process::await_sleep() const {
  if (!eventually([this] { return is_asleep(pid()); })) give_up("it never slept");
}

std::string Process::log() const { return contents_of(log_path_); }

Connection::Connection(Process& client, Process& server, const char* listen_at, const char* connect_to)
    : Connection(client, server, connect_ends(client, server, listen_at, connect_to)) {}

Connection::Connection(Process& client, Process& server, const std::pair<Socket, Socket>& ends)
    : a(client, ends.first), b(server, ends.second) {}

void Connection::round_trip(std::size_t size) const {
  a.send(size);
  b.receive(size);
  b.send(size);
  a.receive(size);
}

std::uint64_t Connection::tcp_bytes_after_round_trips(int count) const {
  for (int trip = 0; trip < count; ++trip) round_trip();
  return carried_by_tcp();
}

void Connection::move() const {
  repeat_until_moved([this] { round_trip(100); }, [this] { return carried_by_tcp(); });
}

std::uint64_t Connection::carried_by_tcp() const {
  const auto received = [](Socket& s) { return s.received_by_tcp(); };
  return a(received) + b(received);
}

void OnConnection::move_if_switched() {
  if (is_switched()) connection.move();
  carried_before_ = connection.carried_by_tcp();
}

void OnConnection::expect_nothing_went_by_tcp() const {
  EXPECT_EQ(connection.carried_by_tcp() == carried_before_, is_switched());
}

bool is_asleep(pid_t thread) {
  return contents_of("/proc/" + std::to_string(thread) + "/status").find("State:\tS") != std::string::npos;
}

std::vector<int> open_descriptors() {
  std::vector<int> fds;
  const auto add = [&fds](int fd) {
    fds.push_back(fd);
    return false;
  };
  if (!os::scan_descriptors(add).has_value()) give_up("the descriptors cannot be listed");
  return fds;
}

void count_signal(int number, int flags) {
  struct sigaction action {};
  action.sa_handler = [](int) { ++signal_count; };
  action.sa_flags = flags;
  must(sigaction(number, &action, nullptr));
}

int take_signal_count() { return signal_count.exchange(0); }

pid_t in_fork(const std::function<void()>& work) {
  const pid_t pid = checked(fork());
  if (pid > 0) return pid;
  start_watchdog();
  try {
    work();
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "in the forked child: %s\n", exception.what());
    _exit(1);
  }
  _exit(0);
}

int exit_status_of(pid_t pid) {
  int status = -1;
  checked(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)));
  return status;
}

}  // namespace verbena::test
