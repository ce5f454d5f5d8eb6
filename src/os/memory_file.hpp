// Reads and writes another process's memory through its memory file: on Linux, /proc/PID/mem.
//
// The system checks rights only when the file is opened, so one that its owner hands over works where cross-memory
// calls are forbidden. It names one address space for ever. But it writes through any page protection, and it outlives
// the rights that its holder had.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/intrusive_list.hpp"
#include "base/lock_rank.hpp"
#include "os/fd.hpp"
#include "os/process.hpp"

namespace verbena::os {

class MemoryFiles;

// Another process's. Thread-safe.
class MemoryFile {
 public:
  ~MemoryFile();

  bool is_open() const { return is_open_.load(std::memory_order_relaxed); }
  // False if the bytes have to go by another way. Some may have been copied, but not the last 8 of a message.
  bool copy(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size, bool ends_message);
  void close();

 private:
  friend MemoryFiles;
  MemoryFile(MemoryFiles& files, Fd file, Permit spare)
      : files_(files), file_(std::move(file)), spare_(std::move(spare)) {}

  MemoryFiles& files_;
  Fd file_;
  Permit spare_;
  std::atomic<bool> is_open_{true};
  IntrusiveList<MemoryFile>::Hook hook_{*this};
};

// The memory files that this process holds. It closes them when its user or group ids change. Thread-safe.
class MemoryFiles : Immovable {
 public:
  // `stand_in` is a socket that outlives this. `on_withholding` is called once the process has changed its ids or
  // has stopped being dumpable, perhaps in a signal handler.
  MemoryFiles(int stand_in, std::function<void()> on_withholding)
      : stand_in_(stand_in), on_withholding_(std::move(on_withholding)) {}

  // False if such changes cannot be seen. Otherwise this must never be destroyed.
  bool start();

  // Empty unless the process is dumpable and the file works.
  static Fd open_own();

  bool may_hold_files() const;
  // Null unless may_hold_files().
  std::unique_ptr<MemoryFile> adopt(Fd file, Permit spare);

 private:
  friend MemoryFile;
  class Lock;

  void on_credentials_call();

  int stand_in_;
  std::function<void()> on_withholding_;
  Pid pid_ = 0;
  std::optional<Credentials> credentials_;
  std::atomic<bool> is_started_{false};
  Mutex<LockRank::memory_files> mutex_;
  IntrusiveList<MemoryFile> open_files_;
};

}  // namespace verbena::os
