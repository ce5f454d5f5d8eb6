// Uses the device, and then ends by pthread_exit in the way that its argument names. It flushes no output itself.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string_view>
#include <thread>

#include "containers/check.hpp"

namespace {

// By dlopen, so that the thread which opens the device is also the one that loads the library.
#define VERB(name) reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #name))

ibv_context* open_device() {
  ibv_device** devices = VERB(ibv_get_device_list)(nullptr);
  check(devices != nullptr && devices[0] != nullptr, "ibv_get_device_list");
  ibv_context* context = VERB(ibv_open_device)(devices[0]);
  check(context != nullptr, "ibv_open_device");
  return context;
}

void outlive(pthread_t main_thread, bool opens_device) {
  pthread_join(main_thread, nullptr);
  if (opens_device) open_device();
  std::this_thread::sleep_for(std::chrono::milliseconds{20});  // Room for an exit that comes too early.
  std::puts("the last thread ends");
}

// Until the socket switch has written to its log.
void move_a_connection(const char* log) {
  sockaddr_in own{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&own);
  socklen_t size = sizeof own;
  const int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  check(bind(listener, address, size) == 0 && listen(listener, 1) == 0, "listen");
  check(getsockname(listener, address, &size) == 0 && connect(client, address, size) == 0, "connect");
  const int server = accept(listener, nullptr, nullptr);
  char byte = 0;
  for (struct stat logged{}; stat(log, &logged) != 0 || logged.st_size == 0; usleep(100)) {
    check(write(client, &byte, 1) == 1 && read(server, &byte, 1) == 1, "the request");
    check(write(server, &byte, 1) == 1 && read(client, &byte, 1) == 1, "the reply");
  }
}

void fork_and_end_as_the_child() {
  const pid_t child = fork();
  if (child == 0) return;
  int status = 0;
  check(waitpid(child, &status, 0) == child && status == 0, "the child's status");
  _exit(0);
}

void at_exit() {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  std::puts(sigismember(&blocked, SIGTERM) != 0 ? "exit handler with signals blocked" : "exit handler");
}

}  // namespace

int main(int argc, char** argv) {
  check(argc >= 2, "the argument is the way to end");
  const std::string_view way = argv[1];
  std::atexit(at_exit);
  if (way == "open") {
    open_device();
  } else if (way == "closed") {
    VERB(ibv_close_device)(open_device());
  } else if (way == "opened-by-a-thread") {
    std::thread{open_device}.join();
  } else if (way == "outlived") {
    open_device();
    std::thread{outlive, pthread_self(), false}.detach();
  } else if (way == "opened-after-main") {
    std::thread{outlive, pthread_self(), true}.detach();
  } else if (way == "opened-at-exit") {
    std::atexit([] { open_device(); });
  } else if (way == "forked") {
    open_device();
    fork_and_end_as_the_child();
    open_device();
  } else {
    check(way == "switched" && argc == 3, "the way is known");
    move_a_connection(argv[2]);
  }
  pthread_exit(nullptr);
}
