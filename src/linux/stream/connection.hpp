#pragma once

#include <memory>
#include <optional>

#include "linux/stream/reason.hpp"
#include "linux/stream/remainder.hpp"
#include "linux/stream/stream.hpp"
#include "linux/stream/table.hpp"
#include "linux/stream/tcp.hpp"

namespace verbena::stream {

// A standing interest in a connection's readiness, such as its place in an epoll set. All is called with the guard.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual int fd() const = 0;
  // The kernel's idea of readiness is about to become wrong, and has become right again.
  virtual void on_attach() = 0;
  virtual void on_detach() = 0;
  virtual bool relies_on_kernel() const = 0;
  virtual void on_events(short events) = 0;
};

// A TCP socket of the program's. Without a stream it is the kernel's alone, and its calls only count traffic.
struct Connection final : Entry {
  // What calls that go straight to the kernel use, without the guard. Each counts itself and then looks at
  // `is_diverted`; a direction takes to the ring only once that is set and its count is zero. A poll looks at
  // `has_stream` instead, since the kernel's readiness is right for a remainder.
  std::atomic<bool> is_diverted{false};
  std::atomic<bool> has_stream{false};
  std::atomic<bool> stands_by{false};    // See sharing.hpp.
  std::atomic<int> pending_error{0};     // See Socket.
  std::atomic<std::uint64_t> serial{0};  // Changes when the entry is closed.
  std::atomic<int> kernel_readers{0};
  std::atomic<int> kernel_writers{0};
  std::atomic<std::int64_t> traffic_until_review{0};
  Traffic traffic;

  int fd = -1;  // One of the descriptors.
  std::unique_ptr<Stream> stream;
  std::unique_ptr<Remainder> remainder;
  std::vector<std::unique_ptr<Watcher>> watchers;

  // What starts afresh with each socket.
  struct State {
    std::optional<tcp::Endpoints> endpoints;
    std::uint64_t inode = 0;  // Known once another process may have held it.
    std::uint64_t offer = 0;  // Names the offer to move that is open.
    os::Instant next_offer{};
    std::uint32_t moves = 0;
    os::Instant active_at{};  // These two are for a claim.
    std::uint64_t carried_when_active = 0;
    std::uint8_t refusals = 0;
    Reason reason = Reason::little_traffic;
    bool is_pinned = false;  // To TCP, for good.
    bool is_counting = false;
    bool is_worth_a_line = false;
    bool has_sent_by_link = false;
    bool is_named_for_spawn = false;
    bool has_claim = false;
    bool has_foreign_holder = false;  // One that is no relative by fork.
  } state;

  Connection() : Entry(Kind::connection) {}
  static Connection* from(Entry* entry) {
    return entry != nullptr && entry->kind == Kind::connection ? static_cast<Connection*>(entry) : nullptr;
  }
  static Connection* find(int descriptor) { return from(Table::find(descriptor)); }
  bool is_in_a_call() const { return kernel_readers > 0 || kernel_writers > 0; }

  int take_error(int descriptor) {
    const int error = pending_error.load(std::memory_order_relaxed) != 0 ? pending_error.exchange(0) : 0;
    if (error != 0) tcp::option(descriptor, SOL_SOCKET, SO_ERROR);  // The kernel may have come to know of it too.
    return error;
  }

  // Takes the guard if the traffic calls for a review.
  void count_kernel_call(std::atomic<std::uint64_t>& counter, std::size_t bytes);

  // The rest needs the guard.
  static Connection& open(int descriptor);
  void on_close(int descriptor) override;
  void note_connected();

  void attach(Link& link, const tcp::Endpoints& endpoints, bool is_opener);
  void note_refusal(Reason why, bool is_final);
  // Gives up the stream, which must be spent or have left.
  void detach(Reason why);
  void withdraw_offer();
  void count_afresh();

  // Lets the peer write to the ring, as soon as every reader would notice.
  void invite_if_possible();
  short readiness(short wanted);
  ssize_t read_remainder(Buffers& into, int flags);
  // Passes the stream's news to those who wait for it.
  void announce(short events);

 private:
  void review();
  std::optional<Reason> obstacle() const;
  void finish();
};

// Counts a call that goes straight to the kernel, for as long as it may be there.
class KernelCall {
 public:
  explicit KernelCall(std::atomic<int>& count) : count_(count) { ++count_; }
  ~KernelCall() { --count_; }
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

 private:
  std::atomic<int>& count_;
};

}  // namespace verbena::stream
