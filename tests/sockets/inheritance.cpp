#include "sockets/inheritance.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <liburing.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#include <cstring>
#include <filesystem>
#include <numeric>

#include "sockets/connection.hpp"

namespace verbena::test {
namespace {

std::array<char*, 1> no_environment{};

int errno_of_inheritor(int status) {
  if (!WIFEXITED(status) || (WEXITSTATUS(status) != 0 && WEXITSTATUS(status) != ECONNRESET)) {
    give_up("the inheritor ended with wait status " + std::to_string(status));
  }
  return WEXITSTATUS(status);
}

int by_fork(Socket socket, Turn turn) {
  return errno_of_inheritor(exit_status_of(in_fork([&] {
    socket.receive(turn.receives);
    socket.send(turn.sends);
  })));
}

int by_fork_and_exec(const Socket& socket, Turn turn, char** environment) {
  const InheritorCommand command{socket, turn};
  return errno_of_inheritor(exit_status_of(in_fork([&] {
    checked(dup2(socket.fd, STDIN_FILENO));
    closefrom(STDERR_FILENO + 1);
    must(execve(command.path(), command.arguments(), environment));
  })));
}

// As Python's subprocess does it.
int by_vfork_and_exec(Socket socket, Turn turn) {
  const InheritorCommand command{socket, turn};
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) {
    dup2(socket.fd, STDIN_FILENO);
    close(socket.fd);
    execv(command.path(), command.arguments());
    _exit(1);
  }
  return errno_of_inheritor(exit_status_of(checked(pid)));
}

pid_t spawn(const InheritorCommand& command, int input, char** environment) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  pid_t pid = -1;
  const int error = posix_spawn(&pid, command.path(), &actions, nullptr, command.arguments(), environment);
  posix_spawn_file_actions_destroy(&actions);
  must(error);
  return pid;
}

int by_spawn(const Socket& socket, Turn turn, char** environment) {
  return errno_of_inheritor(exit_status_of(spawn({socket, turn}, socket.fd, environment)));
}

// A sanitized switch cannot load into the shell.
bool has_shell() { return !kSanitized; }

int by_shell(const Socket& socket, Turn turn, int (*run)(const char*)) {
  const os::Fd inherited{checked(dup(socket.fd))};
  const std::string line = InheritorCommand{socket, turn}.for_shell() + "<&" + std::to_string(inherited.get());
  return errno_of_inheritor(run(("exec bash -c \"" + line + "\"").c_str()));
}

int run_in_substitution(const char* line) {
  wordexp_t words{};
  must(wordexp(("$( (" + std::string{line} + "); echo $?)").c_str(), &words, WRDE_SHOWERR));
  const int status = W_EXITCODE(std::stoi(words.we_wordv[0]), 0);
  wordfree(&words);
  return status;
}

int by_rights(const Socket& socket, Turn turn, char** environment) {
  std::array<int, 2> ends{};
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  const os::Fd ours{ends[0]}, theirs{ends[1]};
  const pid_t pid = spawn({socket, turn, "passed"}, theirs.get(), environment);

  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  auto* header = new (control.data()) cmsghdr{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &socket.fd, sizeof socket.fd);
  const msghdr message{.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  checked(sendmsg(ours.get(), &message, 0));
  return errno_of_inheritor(exit_status_of(pid));
}

// Takes a turn through calls that carry some of the bytes and return how many, or a negated errno.
template <class Read, class Write>
int take_turn(Socket socket, Turn turn, const Read& read_some, const Write& write_some) {
  for (std::string bytes(turn.receives, '\0'); !bytes.empty();) {
    const long size = read_some(bytes);
    if (size == 0) give_up("the stream ended " + std::to_string(bytes.size()) + " bytes early");
    if (size < 0) return static_cast<int>(-size);
    bytes.resize(bytes.size() - socket.count_received(bytes.data(), size));
  }
  for (std::string bytes = socket.outgoing.bytes(turn.sends); !bytes.empty();)
    bytes.erase(0, checked(write_some(bytes)));
  return 0;
}

int through_stream(const Socket& socket, Turn turn, FILE* stream) {
  setbuf(stream, nullptr);
  return take_turn(
      socket, turn,
      [=](std::string& bytes) {
        const auto size = static_cast<long>(fread(bytes.data(), 1, bytes.size(), stream));
        return size == 0 && ferror(stream) != 0 ? -errno : size;
      },
      [=](const std::string& bytes) { return static_cast<long>(fwrite(bytes.data(), 1, bytes.size(), stream)); });
}

int by_fdopen(Socket socket, Turn turn) {
  const std::unique_ptr<FILE, int (*)(FILE*)> stream{must(fdopen(dup(socket.fd), "r+")), fclose};
  return through_stream(socket, turn, stream.get());
}

// As a server of the inetd kind does it. The C library reads its standard input by calls of its own.
int by_standard_input(Socket socket, Turn turn) {
  const os::Fd saved{dup(STDIN_FILENO)};
  checked(dup2(socket.fd, STDIN_FILENO));
  const int error = through_stream(socket, {.receives = turn.receives}, stdin);
  checked(dup2(saved.get(), STDIN_FILENO));
  if (error == 0) socket.send(turn.sends);
  return error;
}

int through_ring(const Socket& socket, Turn turn, io_uring& ring) {
  const auto perform = [&ring] {
    io_uring_cqe* completion = nullptr;
    checked(io_uring_submit(&ring));
    must(-io_uring_wait_cqe(&ring, &completion));
    const long result = completion->res;
    io_uring_cqe_seen(&ring, completion);
    return result;
  };
  const int error = take_turn(
      socket, turn,
      [&](std::string& bytes) {
        io_uring_prep_recv(io_uring_get_sqe(&ring), socket.fd, bytes.data(), bytes.size(), 0);
        return perform();
      },
      [&](const std::string& bytes) {
        io_uring_prep_send(io_uring_get_sqe(&ring), socket.fd, bytes.data(), bytes.size(), 0);
        return perform();
      });
  io_uring_queue_exit(&ring);
  return error;
}

// As a plug-in does it, which is loaded when the connection has long moved.
int by_liburing(Socket socket, Turn turn) {
  must(dlopen("liburing.so.2", RTLD_NOW | RTLD_GLOBAL));
  const auto init = reinterpret_cast<decltype(&io_uring_queue_init)>(must(dlsym(RTLD_DEFAULT, "io_uring_queue_init")));
  io_uring ring{};
  must(-init(2, &ring, 0));
  return through_ring(socket, turn, ring);
}

int set_up_ring(io_uring_params& parameters) { return static_cast<int>(syscall(SYS_io_uring_setup, 2, &parameters)); }

// As libuv does it.
int by_io_uring_setup(Socket socket, Turn turn) {
  io_uring ring{};
  io_uring_params parameters{};
  const int fd = checked(set_up_ring(parameters));
  must(-io_uring_queue_mmap(fd, &parameters, &ring));
  ring.ring_fd = ring.enter_ring_fd = fd;
  std::iota(ring.sq.array, ring.sq.array + parameters.sq_entries, 0);
  return through_ring(socket, turn, ring);
}

bool has_io_uring() {
  io_uring_params parameters{};
  return static_cast<bool>(os::Fd{set_up_ring(parameters)});
}

constexpr std::array<HandOverMethod, 15> kMethods{{
    {"Fork", by_fork},
    {"Exec", [](Socket s, Turn t) { return by_fork_and_exec(s, t, environ); }},
    {"ExecWithoutSwitch", [](Socket s, Turn t) { return by_fork_and_exec(s, t, no_environment.data()); }},
    {"Vfork", by_vfork_and_exec},
    {"Spawn", [](Socket s, Turn t) { return by_spawn(s, t, environ); }},
    {"SpawnWithoutSwitch", lend_to_plain_program},
    {"System", [](Socket s, Turn t) { return by_shell(s, t, system); }, has_shell},
    {"Popen",
     [](Socket s, Turn t) { return by_shell(s, t, [](const char* line) { return pclose(popen(line, "r")); }); },
     has_shell},
    {"Wordexp", [](Socket s, Turn t) { return by_shell(s, t, run_in_substitution); }, has_shell},
    {"Rights", [](Socket s, Turn t) { return by_rights(s, t, environ); }},
    {"RightsWithoutSwitch", [](Socket s, Turn t) { return by_rights(s, t, no_environment.data()); }},
    {"Fdopen", by_fdopen},
    {"StandardInput", by_standard_input},
    {"Liburing", by_liburing, has_io_uring},
    {"IoUringSetup", by_io_uring_setup, has_io_uring},
}};

}  // namespace

int lend_to_plain_program(Socket socket, Turn turn) { return by_spawn(socket, turn, no_environment.data()); }

std::span<const HandOverMethod> hand_over_methods() { return kMethods; }

int lend(std::size_t method, Socket& socket, Turn turn) {
  const int error = kMethods.at(method).lend(socket, turn);
  socket.incoming.start += turn.receives;
  socket.outgoing.start += turn.sends;
  return error;
}

InheritorCommand::InheritorCommand(const Socket& socket, Turn turn, const std::string& descriptor)
    : words_{std::filesystem::read_symlink("/proc/self/exe").replace_filename("socket_inheritor"), descriptor} {
  for (const std::uint64_t number : {socket.incoming.seed, socket.incoming.start, turn.receives, socket.outgoing.seed,
                                     socket.outgoing.start, turn.sends}) {
    words_.push_back(std::to_string(number));
  }
  for (std::string& word : words_) pointers_.push_back(word.data());
  pointers_.push_back(nullptr);
}

std::string InheritorCommand::for_shell() const {
  std::string line;
  for (const std::string& word : words_) line += "'" + word + "' ";
  return line;
}

}  // namespace verbena::test
