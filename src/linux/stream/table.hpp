// The table from descriptors to the open files that the switch follows. Every wrapped call looks into it without a
// lock.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <vector>

#include "linux/stream/global_lock.hpp"

namespace verbena::stream {

// An open file that is followed. Threads look at entries without the lock, so they are reused and never freed.
struct Entry {
  enum class Kind : std::uint8_t { connection, listener, poll_set };

  explicit Entry(Kind own_kind) : kind(own_kind) {}
  virtual ~Entry() = default;

  // Called with the lock, just before `fd` is closed. It is no longer among the descriptors.
  virtual void on_close(int /*fd*/) {}
  // Called without it, before poll() or select() asks the kernel about the file.
  virtual void on_poll() {}

  const Kind kind;
  std::vector<int> descriptors;
};

// Where the entries of one type live. Needs the lock.
template <class T>
class Pool {
 public:
  static Pool& get() {
    static constinit Pool* pool = nullptr;
    return *(pool != nullptr ? pool : pool = new Pool);
  }

  T& take() {
    const auto idle = std::find_if(free_.rbegin(), free_.rend(), [](const T* entry) { return !entry->is_in_a_call(); });
    if (idle != free_.rend()) {
      T& entry = **idle;
      free_.erase(std::next(idle).base());
      return entry;
    }
    if (free_.capacity() <= all_.size()) free_.reserve(2 * all_.size() + 1);  // So that giving back cannot fail.
    return all_.emplace_back();
  }
  void give_back(T& entry) { free_.push_back(&entry); }

  // By index, so that `visit` may let go of the lock.
  template <class Visit>
  void for_each_open(Visit visit) {
    for (std::size_t i = 0; i < all_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      if (!all_[i].descriptors.empty()) visit(all_[i]);
    }
  }

 private:
  std::deque<T> all_;
  std::vector<T*> free_;
};

// Maps descriptors to entries. Only changes need the lock.
class Table {
 public:
  static constexpr int kSize = 1 << 20;

  static Entry* at(int fd) {
    const Page* page = fd >= 0 && fd < kSize ? pages_[fd / kPageSize].load(std::memory_order_acquire) : nullptr;
    return page != nullptr ? (*page)[fd % kPageSize].load(std::memory_order_acquire) : nullptr;
  }
  // Like at(), but null for Verbena's own calls.
  static Entry* find(int fd) { return !is_internal_call() ? at(fd) : nullptr; }
  // Every descriptor that has had an entry is below this.
  static int limit() { return limit_.load(std::memory_order_relaxed); }

  static void add(int fd, Entry& entry) {
    remove(fd);  // An entry that is still there was closed by a call that the switch did not see.
    if (pages_[fd / kPageSize].load() == nullptr) pages_[fd / kPageSize] = new Page{};
    entry.descriptors.push_back(fd);
    limit_.store(std::max(limit(), fd + 1), std::memory_order_relaxed);
    place_of(fd).store(&entry, std::memory_order_release);
  }

  // Runs `adding`, which calls add(). False if the number is out of range or memory runs out.
  template <class Add>
  static bool try_to_add(int fd, Add adding) {
    if (fd < 0 || fd >= kSize) return false;
    try {
      adding();
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  static void remove(int fd) {
    Entry* entry = at(fd);
    if (entry == nullptr) return;
    std::erase(entry->descriptors, fd);
    entry->on_close(fd);
    place_of(fd).store(nullptr, std::memory_order_release);
  }

  static void clear() {
    for (int fd = limit(); fd-- > 0;) remove(fd);
    limit_ = 0;
  }

 private:
  // In pages, since a whole table would count against the program's limits on memory.
  static constexpr int kPageSize = 1024;
  using Page = std::array<std::atomic<Entry*>, kPageSize>;

  static std::atomic<Entry*>& place_of(int fd) { return (*pages_[fd / kPageSize].load())[fd % kPageSize]; }

  static inline constinit std::array<std::atomic<Page*>, kSize / kPageSize> pages_{};
  static inline constinit std::atomic<int> limit_{0};
};

}  // namespace verbena::stream
