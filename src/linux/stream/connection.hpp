// A TCP socket of the program's. It starts on TCP, where its calls only count traffic. It then "moves" to RDMA, and has
// a Stream until it is "handed over" to the kernel again, for another process or for a call that the switch cannot
// follow.
#pragma once

#include "base/immovable.hpp"
#include "linux/stream/reason.hpp"
#include "linux/stream/stream.hpp"
#include "linux/stream/table.hpp"
#include "linux/stream/unread_bytes.hpp"

namespace verbena::stream {

// A lasting interest in a connection's readiness, such as its entry in an epoll set. All calls are made with the lock.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual int fd() const = 0;
  virtual void on_attach() = 0;  // The connection has got a stream, so the kernel no longer knows its readiness.
  virtual void on_detach() = 0;
  virtual bool relies_on_kernel() const = 0;
  virtual void on_events(short events) = 0;
};

class Connection final : public Entry {
 public:
  Connection() : Entry(Kind::connection) {}
  static Connection* from(Entry* entry) {
    return entry != nullptr && entry->kind == Kind::connection ? static_cast<Connection*>(entry) : nullptr;
  }
  static Connection* at(int descriptor) { return from(Table::at(descriptor)); }
  static Connection* find(int descriptor) { return from(Table::find(descriptor)); }
  bool is_in_a_call() const { return kernel_readers > 0 || kernel_writers > 0; }

  int take_error(int descriptor) {
    const int error = pending_error.load(std::memory_order_relaxed) != 0 ? pending_error.exchange(0) : 0;
    if (error != 0) tcp::option(descriptor, SOL_SOCKET, SO_ERROR);  // The kernel may have the same error.
    return error;
  }

  // Takes the lock only when there has been enough traffic to try a move.
  void count_kernel_call(std::atomic<std::uint64_t>& counter, std::size_t bytes);

  // The rest needs the lock.
  static Connection& open(int descriptor);
  // Like at(), for a call that uses the socket.
  static Connection* use(int descriptor) {
    Connection* connection = at(descriptor);
    if (connection != nullptr) connection->begin_to_use();
    return connection;
  }
  void begin_to_use() {
    if (sharing.is_passive.load(std::memory_order_relaxed)) [[unlikely]]
      activate();
  }
  template <class Visit>
  static void for_each(Visit visit) {
    Pool<Connection>::get().for_each_open(visit);
  }
  void on_close(int descriptor) override;
  void note_connected();
  void log_closed();  // Nothing more is logged unless there is more traffic.
  void set_reason(Reason why) { state_.reason = why; }

  // Moving to RDMA. The connection makes a numbered offer, which the upgrade thread answers with a link or a refusal.
  std::uint64_t offer() const { return state_.offer; }  // 0 if none is open.
  void note_listening();
  void attach(Link& link, const tcp::Endpoints& endpoints, bool is_active_side);
  void note_refusal(Reason why, bool is_final);
  // Lets the peer write to the ring, unless a reader is in the kernel and would not notice.
  void invite_if_possible();
  void note_segment_begun();

  short readiness(short wanted);
  ssize_t read_saved_bytes(Buffers& into, int flags);
  // Passes the stream's new poll events to watchers and waiters.
  void dispatch_events(short events);

  // Returning to TCP. After a hand-over the connection may move again. The kernel then has every unread byte, except
  // those of a dead or stopped peer, which this process and its forked children can still read.
  void begin_hand_over(Reason why);
  void finish_hand_over(Reason why);
  void hand_over(Reason why);
  // Like hand_over(), for a reader that sees only the kernel. It gets those bytes too, or a reset.
  void return_to_kernel(Reason why);
  void keep_on_tcp(Reason why);  // Like return_to_kernel(), and the connection never moves again.
  void before_shutdown(int how);
  void before_fork();
  void after_fork_in_child();

  // Calls that go straight to the kernel use these without the lock. Each counts itself and then tests
  // `is_intercepted`, and a direction starts to use the ring only once that is set and its count is zero. poll() tests
  // `has_stream` instead, since the kernel's readiness is right while there are only saved bytes.
  std::atomic<bool> is_intercepted{false};
  std::atomic<bool> has_stream{false};
  std::atomic<int> pending_error{0};     // See Socket.
  std::atomic<std::uint64_t> serial{0};  // Changes when the entry is closed.
  std::atomic<int> kernel_readers{0};
  std::atomic<int> kernel_writers{0};
  Traffic traffic;

  int fd = -1;                      // One of the descriptors.
  bool is_named_for_spawn = false;  // By a file action, so that it is inherited even if it closes on exec.
  std::unique_ptr<Stream> stream;
  std::unique_ptr<UnreadBytes> saved_bytes;
  std::vector<std::unique_ptr<Watcher>> watchers;
  Sharing sharing{fd};

 private:
  void activate();
  void log(const char* event);
  void try_to_move();
  std::optional<Reason> obstacle() const;
  bool is_on_stdio() const;
  void restart_count();
  void withdraw_offer();
  void finish_leaving(Reason why, bool is_closing);
  void detach(Reason why);
  void drop_saved_bytes();
  bool replay_unread();

  std::atomic<std::int64_t> traffic_until_try_{0};
  // What starts afresh with each socket.
  struct State {
    std::optional<tcp::Endpoints> endpoints;
    std::uint64_t offer = 0;
    os::Instant next_offer{};
    std::uint32_t moves = 0;
    std::uint8_t refusals = 0;
    Reason reason = Reason::little_traffic;
    bool is_tcp_only = false;
    bool is_counting = false;
    bool should_log = false;
    bool has_sent_by_link = false;
  } state_;
};

// Counts a call that goes straight to the kernel, for as long as it may be there.
class KernelCall : Immovable {
 public:
  explicit KernelCall(std::atomic<int>& count) : count_(count) { ++count_; }
  ~KernelCall() { --count_; }

 private:
  std::atomic<int>& count_;
};

}  // namespace verbena::stream
