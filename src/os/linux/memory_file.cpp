#include "os/memory_file.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cpu.hpp"
#include "base/saved_errno.hpp"
#include "os/checkers.hpp"
#include "os/linux/credentials_listener.hpp"
#include "os/linux/descriptors.hpp"
#include "os/linux/signals.hpp"
#include "os/random.hpp"
#include "os/shared_file.hpp"

namespace verbena::os {
namespace {

std::atomic<MemoryFiles*> listening{nullptr};

bool is_dumpable() { return prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) == 1; }

}  // namespace

// A signal handler may call setuid, so the holder must not be interrupted.
class MemoryFiles::Lock {
 public:
  explicit Lock(MemoryFiles& files) : lock_(files.mutex_) {}

 private:
  SignalsBlocked no_handlers_{SignalsBlocked::Kind::asynchronous};
  std::scoped_lock<Mutex<LockRank::memory_files>> lock_;
};

MemoryFile::~MemoryFile() {
  const MemoryFiles::Lock lock{files_};
  files_.open_files_.remove(hook_);
}

[[gnu::flatten]] bool MemoryFile::copy(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size,
                                       bool ends_message) {
  const auto call = [&](long number, const void* argument, std::size_t count, std::uint32_t expected) {
    const long copied = syscall(number, file_.get(), argument, count, remote, 0);
    // EIO and EFAULT are about these pages. Any other error is about the file.
    if (copied < 0 && errno != EIO && errno != EFAULT) close();
    return copied == expected;
  };
  if (reads) return call(SYS_pread64, local, size, size);
  const std::uint32_t body = ends_message && size > 8 ? size - 8 : size;
  if (!kStoresKeepOrder) full_fence();  // Earlier parts of the message may have gone to mapped pages.
  if (body == size) return call(SYS_pwrite64, local, size, size);
  if (!kStoresKeepOrder)
    return copy(false, remote, local, body, false) && copy(false, remote + body, local + body, 8, false);
  const std::array<iovec, 2> parts{{{local, body}, {local + body, 8}}};
  return call(SYS_pwritev, parts.data(), parts.size(), size);
}

// Another thread may be about to use the descriptor, so its number must not become one of the program's.
void MemoryFile::close() {
  if (is_open_.exchange(false)) syscall(SYS_dup3, files_.stand_in_, file_.get(), O_CLOEXEC);
}

bool MemoryFiles::start() {
  pid_ = process_id();
  credentials_ = credentials();
  if (verbena_set_credentials_listener == nullptr || !credentials_) return false;
  is_started_ = true;
  listening = this;
  verbena_set_credentials_listener([] { listening.load()->on_credentials_call(); });
  return true;
}

// Under an emulator the file may show another address space than the program's, so it has to prove itself.
Fd MemoryFiles::open_own() {
  if (!is_dumpable()) return {};
  Fd file = open_fd("/proc/thread-self/mem", O_RDWR);
  const std::uint64_t word = random_bits();
  std::uint64_t seen = 0;
  const bool is_read =
      read_at(file.get(), reinterpret_cast<std::uint64_t>(&word), std::as_writable_bytes(std::span{&seen, 1}));
  return is_read && seen == word ? std::move(file) : Fd{};
}

bool MemoryFiles::may_hold_files() const { return is_started_ && credentials() == credentials_; }

std::unique_ptr<MemoryFile> MemoryFiles::adopt(Fd file, Permit spare) {
  std::unique_ptr<MemoryFile> adopted{new MemoryFile{*this, std::move(file), std::move(spare)}};
  const Lock lock{*this};
  if (!may_hold_files()) return nullptr;
  open_files_.push_back(adopted->hook_);
  return adopted;
}

// A forked child has closed the files, and may lack the thread that holds the lock.
void MemoryFiles::on_credentials_call() {
  const SavedErrno saved_errno;
  const TsanIgnoreScope tsan_ignores;
  if (process_id() != pid_) return;
  const bool has_new_ids = credentials() != credentials_;
  if (has_new_ids || !is_dumpable()) on_withholding_();
  if (!has_new_ids) return;
  const Lock lock{*this};
  is_started_ = false;
  while (!open_files_.empty()) open_files_.pop_front().close();
}

}  // namespace verbena::os
