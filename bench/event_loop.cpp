// A server and a client that each sleep in epoll on many connections, with one request outstanding on each. The RDMA
// connections are shaped like Valkey's. The figure is the time for each request, in seconds.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <algorithm>
#include <deque>

#include "endpoint.hpp"

namespace verbena::bench {
namespace {

// A reply repeats its request. One that is all zeros ends the run.
using Message = std::array<std::uint64_t, 8>;

class TcpConnection {
 public:
  explicit TcpConnection(const ProcessPair& pair) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    if (pair.is_first()) {
      address = pair.exchange(address);
      require(connect(fd_, name, length) == 0, "connect");
    } else {
      require(bind(fd_, name, length) == 0 && listen(fd_, 1) == 0 && getsockname(fd_, name, &length) == 0, "listen");
      pair.exchange(address);
      fd_ = accept(fd_, nullptr, nullptr);
    }
    const int on = 1;
    require(setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "setsockopt");
  }

  int fd() const { return fd_; }
  void send(const Message& message) const { require(write(fd_, &message, sizeof message) == sizeof message, "write"); }
  void receive(auto visit) const {
    Message message;
    require(read(fd_, &message, sizeof message) == sizeof message, "read");
    visit(message);
  }

 private:
  int fd_ = socket(AF_INET, SOCK_STREAM, 0);
};

// It has its own CQ and channel. Messages are WRITEs with immediate data into a ring, and few are signalled.
class RdmaConnection {
 public:
  explicit RdmaConnection(const ProcessPair& pair)
      : channel_(made(ibv_create_comp_channel(endpoint().context()), "ibv_create_comp_channel")),
        cq_(made(ibv_create_cq(endpoint().context(), 2 * kDepth, nullptr, channel_, 0), "ibv_create_cq")),
        qp_(endpoint().create_qp(kDepth, cq_)),
        outgoing_(reinterpret_cast<Message*>(touched_pages(2 * kPlaces * sizeof(Message)))),
        incoming_(outgoing_ + kPlaces),
        mr_(endpoint().register_memory(outgoing_, 2 * kPlaces * sizeof(Message))) {
    require(fcntl(fd(), F_SETFL, O_NONBLOCK) == 0 && ibv_req_notify_cq(cq_, 0) == 0, "arming the CQ");
    endpoint().connect(qp_, pair.exchange(qp_->qp_num));
    for (std::uint32_t count = 0; count < kDepth; ++count) post_receive(qp_, mr_, {});
    peer_ = pair.exchange(RemoteBuffer{reinterpret_cast<std::uintptr_t>(incoming_), mr_->rkey});
  }

  int fd() const { return channel_->fd; }
  void send(const Message& message) {
    const std::size_t place = sent_++ % kPlaces;
    outgoing_[place] = message;
    post_request(qp_, IBV_WR_RDMA_WRITE_WITH_IMM, mr_, {reinterpret_cast<char*>(&outgoing_[place]), sizeof message},
                 {peer_.address + place * sizeof message, peer_.rkey}, sent_ % (kDepth / 2) == 0);
  }
  void receive(auto visit) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_, &cq, &context) != 0) return require(errno == EAGAIN, "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    require(ibv_req_notify_cq(cq, 0) == 0, "ibv_req_notify_cq");
    std::size_t arrived = 0;
    for (ibv_wc done; ibv_poll_cq(cq, 1, &done) == 1;) {
      require(done.status == IBV_WC_SUCCESS, "a completion");
      if (done.opcode == IBV_WC_RECV_RDMA_WITH_IMM) post_receive(qp_, mr_, {}), ++arrived;
    }
    for (; arrived != 0; --arrived) visit(incoming_[received_++ % kPlaces]);
  }

 private:
  static constexpr std::uint32_t kDepth = 1024;
  static constexpr std::size_t kPlaces = (1 << 20) / sizeof(Message);

  static const Endpoint& endpoint() {
    static const Endpoint shared;
    return shared;
  }

  ibv_comp_channel* channel_;
  ibv_cq* cq_;
  ibv_qp* qp_;
  Message* outgoing_;
  Message* incoming_;
  const ibv_mr* mr_;
  RemoteBuffer peer_{};
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
};

Message numbered(std::uint64_t number) {
  Message message;
  message.fill(number);
  return message;
}

template <class Connection>
double request_time(std::size_t count) {
  const ProcessPair pair;
  const int epoll = epoll_create1(0);
  std::deque<Connection> connections;
  for (std::size_t index = 0; index < count; ++index) {
    epoll_event event{.events = EPOLLIN, .data = {.u64 = index}};
    require(epoll_ctl(epoll, EPOLL_CTL_ADD, connections.emplace_back(pair).fd(), &event) == 0, "epoll_ctl");
  }
  std::vector<epoll_event> events(count);
  const auto wait = [&](auto visit) {
    const int ready = epoll_wait(epoll, events.data(), static_cast<int>(count), -1);
    for (const epoll_event& event : std::span{events}.first(std::max(ready, 0))) {
      const std::size_t index = event.data.u64;
      connections[index].receive([&](const Message& message) { visit(index, message); });
    }
  };

  std::size_t open = count;
  if (!pair.is_first()) {
    while (open != 0) {
      wait([&](std::size_t index, const Message& request) {
        request == Message{} ? void(--open) : connections[index].send(request);
      });
    }
    return 0;
  }
  std::vector<std::uint64_t> awaited(count);
  std::uint64_t requests = 0;
  const auto start = Clock::now();
  for (std::size_t index = 0; index < count; ++index) connections[index].send(numbered(awaited[index] = ++requests));
  while (open != 0) {
    const bool goes_on = seconds_since(start) < kRunSeconds;
    wait([&](std::size_t index, const Message& reply) {
      require(reply == numbered(awaited[index]), "checking the data");
      connections[index].send(goes_on ? numbered(awaited[index] = ++requests) : (--open, Message{}));
    });
  }
  return seconds_since(start) / static_cast<double>(requests);
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  return print_measurement({{"rdma", request_time<RdmaConnection>}, {"tcp", request_time<TcpConnection>}}, argc, argv);
}
