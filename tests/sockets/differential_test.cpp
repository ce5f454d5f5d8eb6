// Random calls go to a kernel TCP pair and to a switched pair, which must give the same bytes, errors and readiness.
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <deque>
#include <random>

#include "sockets/descriptor_forms.hpp"
#include "sockets/forms.hpp"
#include "sockets/waits.hpp"

namespace verbena::test {
namespace {

// No more than this is left unread, because how much a full socket holds is the one thing that may differ.
constexpr std::size_t kMostUnread = 40 * kKiB;

enum class Kind { Send, Receive, Wait, Copy, Reuse, Sweep, Overwrite, Fork, TakeError, Shutdown, Close, Reset };
constexpr std::array kKindNames{
    "send",     "receive",  "wait",  "dup",  "dup2 onto a copy", "sweep", "dup2 onto the highest numbers", "fork",
    "SO_ERROR", "shutdown", "close", "reset"};

// Goes on with a copy. Returns its flags, and whether it has the number that the kernel alone would have given it.
long replace_by_copy(std::size_t copier, Socket& s) {
  const std::vector<int> open = open_descriptors();
  const int copy = checked(kCopiers.at(copier)(s.fd));
  const bool is_lowest = copy >= kSpare || std::ranges::count_if(open, [=](int fd) { return fd < copy; }) == copy;
  const int flags = fcntl(copy, F_GETFD);
  s.close();
  s.fd = copy >= kSpare ? checked(dup(os::Fd{copy}.get())) : copy;
  return is_lowest ? flags : -1;
}

// Returns how much of a write to the reused number has reached the pipe.
long reuse_number_of_copy(const Socket& s) {
  const Pipe pipe;
  const os::Fd copy{checked(dup(s.fd))};
  checked(dup2(pipe.writer.get(), copy.get()));
  checked(write(copy.get(), "pipe", 4));
  return Socket{pipe.reader.get()}.unread();
}

long sweep_copy_away(std::size_t sweep, const Socket& s) {
  const int copy = checked(fcntl(s.fd, F_DUPFD, kFirstSwept));
  kRangeClosers.at(sweep)(kFirstSwept);
  return outcome(fcntl(copy, F_GETFD));
}

// Returns how many could be taken.
long overwrite_highest_numbers(const Socket& s) {
  const auto numbers = highest_numbers();
  const long count = std::ranges::count_if(numbers, [&](int number) { return dup2(s.fd, number) == number; });
  for (const int number : numbers) close(number);
  return count;
}

struct Call {
  Kind kind;
  std::size_t form = 0, size = 0;
  int flags = 0;
  bool blocks = false;

  const char* name() const {
    if (kind == Kind::Send) return kSendForms.at(form).name;
    if (kind == Kind::Receive) return kReceiveForms.at(form).name;
    return kind == Kind::Wait ? kWaitForms.at(form).name : kKindNames.at(static_cast<std::size_t>(kind));
  }

  long result_on(Socket& s) const {
    s.set_blocking(blocks);
    switch (kind) {
      case Kind::Send: return send_by(form, s, size, flags);
      case Kind::Receive: return receive_by(form, s, size, flags);
      case Kind::Wait: return wait_by(form, s.fd, static_cast<short>(flags), 0);
      case Kind::Copy: return replace_by_copy(form, s);
      case Kind::Reuse: return reuse_number_of_copy(s);
      case Kind::Sweep: return sweep_copy_away(form, s);
      case Kind::Overwrite: return overwrite_highest_numbers(s);
      case Kind::Fork: return exit_status_of(in_fork([] {}));
      case Kind::TakeError: return s.take_error();
      case Kind::Shutdown: return outcome(shutdown(s.fd, flags));
      case Kind::Close: s.close(); break;
      case Kind::Reset: s.reset(); break;
    }
    return 0;
  }

  // The result, and how often SIGPIPE was raised.
  std::array<long, 2> operator()(Socket& s) const {
    count_signal(SIGPIPE);
    return {result_on(s), take_signal_count()};
  }
};

// What can be seen of a socket without changing it: its events and its unread bytes.
constexpr auto kLook = [](Socket& s) { return s.fd < 0 ? std::array{-1, -1} : std::array{+s.readiness(), s.unread()}; };

class Comparison {
 public:
  Comparison(std::uint64_t seed, Process& client, Process& server) : random_(seed), switched_(client, server) {
    const Listener listener = Listener::at(Address::of("127.0.0.1"));
    kernel_[0] = Socket::connect_to(listener.address);
    kernel_[1] = Socket::accept_from(listener);
    close(listener.fd);
  }
  ~Comparison() {
    for (const Socket& socket : kernel_) close(socket.fd);
  }
  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;

  // After an overwrite, a process moves nothing for a while.
  void run(bool until_moved, bool overwrites) {
    for (std::size_t steps = below(150); steps > 0; --steps) carry(below(2));
    if (until_moved) {
      for (const std::size_t end : {0, 1}) drain(end);
      switched_.move();
      if (below(4) == 0) flood(below(2));
      for (std::size_t steps = below(100); steps > 0; --steps) carry(below(2));
    }
    if (overwrites) {
      apply(below(2), {Kind::Overwrite});
      for (std::size_t steps = below(50); steps > 0; --steps) carry(below(2));
    }
    is_ending_ = true;
    while (kernel_[0].fd >= 0 || kernel_[1].fd >= 0) {
      const std::size_t end = below(2);
      if (kernel_[end].fd >= 0) below(5) == 0 ? break_down(end) : carry(end);
    }
  }

  std::string history() const {
    std::string text;
    for (const std::string& line : history_) text += line + "\n";
    return text;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  int sometimes(int flag) { return below(4) == 0 ? flag : 0; }
  std::size_t any_size() { return 1 + below(std::size_t{1} << below(16)); }
  const Side& side(std::size_t end) const { return end == 0 ? switched_.a : switched_.b; }
  std::size_t in_flight_to(std::size_t end) const {
    return kernel_[1 - end].outgoing.start - kernel_[end].incoming.start;
  }

  void carry(std::size_t end) {
    const std::size_t choice = below(100);
    if (choice < 40) return send(end);
    if (choice < 80) return receive(end);
    if (choice < 91) return apply(end, {Kind::Wait, below(kWaitForms.size()), 0, kAllEvents & ~sometimes(POLLOUT)});
    if (choice < 95) return apply(end, {Kind::Copy, below(kCopiers.size())});
    if (choice < 97) return apply(end, {Kind::Sweep, below(kRangeClosers.size())});
    apply(end, {choice < 99 ? Kind::Reuse : Kind::Fork});
  }

  void send(std::size_t end) {
    Call call{Kind::Send, below(kSendForms.size()), std::min(any_size(), kMostUnread - in_flight_to(1 - end))};
    if (kSendForms[call.form].takes_flags) call.flags = sometimes(MSG_DONTWAIT) | sometimes(MSG_NOSIGNAL);
    call.blocks = below(2) == 0;
    if (call.size > 0) apply(end, call);
  }

  void receive(std::size_t end) {
    Call call{Kind::Receive, below(kReceiveForms.size()), any_size()};
    if (kReceiveForms[call.form].takes_flags) {
      call.flags = sometimes(MSG_DONTWAIT) | sometimes(MSG_PEEK) | sometimes(MSG_WAITALL);
    }
    await_delivery();
    const auto [events, unread] = kLook(kernel_[end]);
    const int needed = (call.flags & MSG_WAITALL) != 0 ? static_cast<int>(call.size) : 1;
    const bool returns = unread >= needed || (events & POLLRDHUP) != 0 || (call.flags & MSG_DONTWAIT) != 0;
    call.blocks = returns && below(2) == 0;
    apply(end, call);
  }

  void break_down(std::size_t end) {
    constexpr std::array<Call, 7> kCalls{{{.kind = Kind::Shutdown, .flags = SHUT_RD},
                                          {.kind = Kind::Shutdown, .flags = SHUT_WR},
                                          {.kind = Kind::Shutdown, .flags = SHUT_WR},
                                          {.kind = Kind::Shutdown, .flags = SHUT_RDWR},
                                          {Kind::TakeError},
                                          {Kind::Close},
                                          {Kind::Reset}}};
    apply(end, kCalls.at(below(kCalls.size())));
  }

  void drain(std::size_t end) {
    if (in_flight_to(end) > 0) apply(end, {Kind::Receive, 0, in_flight_to(end)});
  }

  void flood(std::size_t end) {
    side(1 - end).receive(side(end)([](Socket& s) { return s.fill(); }));
    history_.push_back("end " + std::to_string(end) + " filled the connection and the other emptied it");
  }

  // A send or a fork on a healthy connection does not depend on what has arrived, so it may race with it.
  void apply(std::size_t end, const Call& call) {
    if (is_ending_ || (call.kind != Kind::Send && call.kind != Kind::Fork)) await_delivery();
    const auto expected = call.kind == Kind::Fork ? std::array{0L, 0L} : call(kernel_[end]);
    if (history_.size() == 25) history_.pop_front();
    history_.push_back((testing::Message{} << "end " << end << ": " << call.name() << " size " << call.size << " flags "
                                           << call.flags << (call.blocks ? " blocking" : "") << " = " << expected[0])
                           .GetString());
    require_same("result and SIGPIPEs", expected, side(end)(call));
  }

  // Waits until the kernel has delivered everything, and the switched pair looks the same.
  void await_delivery() {
    for (const Socket& socket : kernel_) {
      const auto has_sent_all = [&] {
        int unsent = 0;
        return ioctl(socket.fd, SIOCOUTQNSD, &unsent) != 0 || unsent == 0 || (socket.readiness() & POLLHUP) != 0;
      };
      if (!eventually(has_sent_all)) give_up("the kernel did not deliver");
    }
    for (const std::size_t end : {0, 1}) {
      if (eventually([&] { return kLook(kernel_[end]) == side(end)(kLook); })) continue;
      require_same("events and unread bytes of end " + std::to_string(end), kLook(kernel_[end]), side(end)(kLook));
    }
  }

  template <class Value>
  static void require_same(const std::string& what, const Value& kernel, const Value& switched) {
    if (kernel == switched) return;
    give_up(what + ": kernel " + testing::PrintToString(kernel) + ", switch " + testing::PrintToString(switched));
  }

  std::mt19937_64 random_;
  Connection switched_;
  std::array<Socket, 2> kernel_;
  bool is_ending_ = false;
  std::deque<std::string> history_;
};

// A third of the connections end wherever their move has got to. The others see it through.
void compare(const std::function<std::size_t(std::uint64_t)>& offset_for) {
  constexpr std::uint64_t kConnections = 12;
  const char* chosen = std::getenv("TEST_SEED");
  const std::uint64_t first = chosen != nullptr ? std::stoull(chosen) : 1, seeds = chosen != nullptr ? 1 : 4;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    Process client{Path::Switched, offset_for(seed)}, server{Path::Switched, offset_for(~seed)};
    for (std::uint64_t number = 0; number < kConnections; ++number) {
      Comparison comparison{seed * 1000 + number, client, server};
      try {
        comparison.run(number % 3 != 0, number + 1 == kConnections);
      } catch (const std::exception& difference) {
        FAIL() << "TEST_SEED=" << seed << ", connection " << number << ", after\n"
               << comparison.history() << difference.what();
      }
    }
  }
}

TEST(Differential, WithTheMoveAtOnce) {
  compare([](std::uint64_t) { return kAtOnce; });
}

TEST(Differential, WithTheMoveAtRandomOffsets) {
  compare([](std::uint64_t seed) { return std::mt19937_64{seed}() % 30'000; });
}

}  // namespace
}  // namespace verbena::test
