// Forbids itself new processes and programs on pain of death, as QEMU's `-sandbox on,spawn=deny` does. Then, for each
// SIGUSR1, it binds a port, which needs the agent. It prints its pid when it is ready for the first.
//
//   sandboxed [daemon]
#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <vector>

#include "containers/check.hpp"

namespace {

void forbid_spawning() {
  std::vector<sock_filter> rules{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  const auto answer = [&rules](unsigned call, unsigned action) {
    rules.insert(rules.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, action)});
  };
  answer(SYS_execve, SECCOMP_RET_KILL_PROCESS);
  answer(SYS_execveat, SECCOMP_RET_KILL_PROCESS);
  answer(SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS);  // A filter cannot see its flags.
  rules.insert(rules.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 0, 3),
                             BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
                             BPF_JUMP(BPF_JMP | BPF_JSET, CLONE_THREAD, 1, 0),
                             BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)});
  const sock_fprog filter{static_cast<unsigned short>(rules.size()), rules.data()};
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0,
        "the filter");
}

void bind_a_port() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  check(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0, "rdma_bind_addr");
  rdma_destroy_id(id);
}

}  // namespace

int main(int argc, char**) {  // NOLINT(bugprone-exception-escape)
  check(argc == 1 || daemon(0, 1) == 0, "daemon");
  alarm(120);  // A daemon is out of the reach of a test that has failed.
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR1);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  forbid_spawning();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::printf("pid %d\n", getpid());
  for (int signal = 0, count = 1; sigwait(&awaited, &signal) == 0; ++count) {
    bind_a_port();
    std::printf("bound %d\n", count);
  }
}
