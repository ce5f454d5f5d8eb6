// Has a callback of the InfiniBand CM run, and then ends by pthread_exit. It has more thread-local storage than a
// usual stack holds, and its callback needs much of such a stack.
//
//   callback_host [locked]
//
// With `locked`, it first locks its future memory, and in the end prints how many KiB of stacks the threads have
// locked.
#include <sys/mman.h>

#include <array>
#include <fstream>
#include <semaphore>
#include <string>
#include <verbena/ib_cm.hpp>

#include "containers/check.hpp"

namespace {

namespace cm = verbena::ib_cm;

thread_local std::array<volatile char, 12 << 20> large_storage;

void use_much_stack() {
  std::array<volatile char, 4 << 20> frame;
  for (std::size_t at = frame.size(); at > 0; at -= 4096) frame[at - 1] = large_storage[at];
}

// Of the mappings that are large enough to be a thread's stack here.
long locked_stack_kib() {
  long locked = 0, size = 0;
  std::ifstream mappings{"/proc/self/smaps"};
  for (std::string line; std::getline(mappings, line);) {
    if (line.starts_with("Size:")) size = std::stol(line.substr(5));
    const bool is_locked = line.starts_with("VmFlags:") && line.find(" lo ") != std::string::npos;
    if (is_locked && size > static_cast<long>(large_storage.size() >> 10)) locked += size;
  }
  return locked;
}

}  // namespace

int main(int argc, char**) {  // NOLINT(bugprone-exception-escape)
  const bool locks = argc > 1;
  check(!locks || mlockall(MCL_FUTURE) == 0, "mlockall");
  ibv_context* context = ibv_open_device(ibv_get_device_list(nullptr)[0]);
  check(context != nullptr, "ibv_open_device");
  static std::counting_semaphore<> called{0};
  static auto id = cm::Id::create(context, [](const cm::IdRef&, const cm::Event&) {
    use_much_stack();
    called.release();
    return cm::Status{};
  });
  ibv_gid gid{};
  check(id && ibv_query_gid(context, 1, 0, &gid) == 0, "the id");
  const cm::Req unanswered{.service_id = 7, .primary = {.local = gid, .remote = gid}, .qp_number = 2};
  check(static_cast<bool>(id->send(unanswered)), "the REQ");
  called.acquire();
  std::puts("called back");
  if (locks) std::printf("%ld\n", locked_stack_kib());
  pthread_exit(nullptr);
}
