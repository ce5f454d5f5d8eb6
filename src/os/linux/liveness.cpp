#include "os/liveness.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <new>

#include "os/linux/newer_headers.hpp"

namespace verbena::os {

// The word is a robust futex. Its list takes the place of libc's, so the thread must lock no robust mutex.
void Liveness::hold(std::atomic<std::uint32_t>& word) {
  static_assert(sizeof state_ == sizeof(robust_list_head) + sizeof(robust_list));
  auto* head = new (state_.data()) robust_list_head{};
  head->list.next = new (head + 1) robust_list{&head->list};
  head->futex_offset = reinterpret_cast<long>(&word) - reinterpret_cast<long>(head->list.next);
  if (syscall(SYS_set_robust_list, head, sizeof *head) == 0) word.store(thread_id(), std::memory_order_release);
}

}  // namespace verbena::os
