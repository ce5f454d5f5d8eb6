// A correct, threaded RDMA program that gives a checker every chance to raise a false alarm: peers fill memory that it
// has never written, and its threads hand messages to each other through nothing but the verbs.
//
//   exchange server|client [race|overflow|uninitialised]
//
// The second word adds a real bug to the server, which a checker must still find. With TEST_END_MAIN_FIRST set, all
// of it happens after the main thread has ended.
#include <rdma/rdma_verbs.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include "check.hpp"

namespace {

constexpr std::uint32_t kMessages = 24;
constexpr std::uint32_t kPosters = 2;
constexpr std::array<std::uint32_t, 4> kSizes{13, 3000, 70'000, 150'001};
constexpr std::uint32_t kUnfilled = 5;  // Bytes that are sent with each message, but never written.
constexpr std::uint32_t kSlotSize = kSizes.back() + kUnfilled;

std::uint32_t size_of(std::uint32_t message) { return kSizes[message % kSizes.size()]; }
unsigned char byte_of(std::uint32_t message, std::uint32_t at) { return message + at % 251; }

// Registered, and not initialised.
struct Buffer {
  Buffer(ibv_pd* pd, std::size_t size) : bytes(static_cast<unsigned char*>(std::malloc(size))) {
    constexpr int kRights =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    region = ibv_reg_mr(pd, bytes, size, kRights);
    check(region != nullptr, "ibv_reg_mr");
  }
  ~Buffer() {
    ibv_dereg_mr(region);
    std::free(bytes);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  // As when a structure with padding has been copied here.
  void soil() const {
    void* volatile junk = std::malloc(region->length);
    std::memcpy(bytes, junk, region->length);
    std::free(junk);
  }
  std::uint64_t address() const { return reinterpret_cast<std::uint64_t>(bytes); }
  ibv_sge whole() const { return {address(), static_cast<std::uint32_t>(region->length), region->lkey}; }

  unsigned char* bytes;
  ibv_mr* region;
};

void check_message(const unsigned char* bytes, std::uint32_t message, const char* what) {
  for (std::uint32_t at = 0; at < size_of(message); ++at) check(bytes[at] == byte_of(message, at), what);
}

// Where the client may write: a counter, and then a slot for each message.
struct Target {
  std::uint64_t address;
  std::uint64_t key;
};
constexpr std::size_t slot_offset(std::size_t message) { return sizeof(std::uint64_t) + message * kSlotSize; }

rdma_cm_id* create_endpoint(int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* info = nullptr;
  check(rdma_getaddrinfo("127.0.0.1", "7471", &hints, &info) == 0, "rdma_getaddrinfo");
  ibv_qp_init_attr qp{.cap = {4 * kMessages, kMessages, 1, 1}};
  rdma_cm_id* id = nullptr;
  check(rdma_create_ep(&id, info, nullptr, &qp) == 0, "rdma_create_ep");
  rdma_freeaddrinfo(info);
  return id;
}

void commit(std::string_view bug) {
  auto* words = static_cast<int*>(std::malloc(sizeof(int)));
  int* volatile hidden = words;
  if (bug == "overflow") hidden[1] = 1;
  if (bug == "uninitialised" && *hidden == 1) std::puts("one");  // NOLINT(clang-analyzer-core.*)
  if (bug == "race") {
    const std::jthread other{[words] { std::memset(words, 1, sizeof(int)); }};
    std::this_thread::sleep_for(std::chrono::milliseconds{10});  // A sanitizer can miss accesses that coincide.
    *hidden = 2;
  }
  std::free(words);
}

void receive_all(rdma_cm_id* id, const Buffer& target) {
  for (std::uint32_t count = 0; count < kMessages; ++count) {
    ibv_wc completion{};
    check(rdma_get_recv_comp(id, &completion) == 1 && completion.status == IBV_WC_SUCCESS, "a receive");
    const auto* inbox = reinterpret_cast<Buffer*>(completion.wr_id);
    check_message(inbox->bytes, completion.imm_data, "the bytes of a SEND");
    check_message(target.bytes + slot_offset(completion.imm_data), completion.imm_data, "the bytes of a WRITE");
    delete inbox;
  }
}

void serve(rdma_cm_id* id) {
  const Buffer target{id->pd, slot_offset(kMessages)};
  target.soil();
  auto* counter = reinterpret_cast<std::uint64_t*>(target.bytes);
  *counter = 0;
  std::thread receiver{receive_all, id, std::cref(target)};
  for (std::uint32_t count = 0; count < kMessages; ++count) {
    auto* inbox = new Buffer{id->pd, kSlotSize};
    inbox->soil();
    check(rdma_post_recv(id, inbox, inbox->bytes, kSlotSize, inbox->region) == 0, "rdma_post_recv");
  }
  const Target offer{target.address(), target.region->rkey};
  rdma_conn_param acceptance{&offer, sizeof offer, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH};
  check(rdma_accept(id, &acceptance) == 0, "rdma_accept");
  receiver.join();

  rdma_cm_event* disconnected = nullptr;
  check(rdma_get_cm_event(id->channel, &disconnected) == 0, "rdma_get_cm_event");
  rdma_ack_cm_event(disconnected);
  check(*counter == kMessages, "the counter");
}

void run_server() {
  rdma_cm_id* listener = create_endpoint(RAI_PASSIVE);
  check(rdma_listen(listener, 1) == 0, "rdma_listen");
  std::puts("listening");
  std::fflush(stdout);
  rdma_cm_id* id = nullptr;
  check(rdma_get_request(listener, &id) == 0, "rdma_get_request");
  serve(id);
  rdma_destroy_ep(id);
  rdma_destroy_ep(listener);
}

struct Message {
  std::uint32_t number;
  Buffer sent;
  Buffer read_back;
  Buffer count_before;
};

// Writes the message, counts it, sends it, and reads it back.
void post_message(rdma_cm_id* id, const Target& target, std::uint32_t number) {
  auto* message = new Message{number, {id->pd, size_of(number) + kUnfilled}, {id->pd, size_of(number)}, {id->pd, 8}};
  for (std::uint32_t at = 0; at < size_of(number); ++at) message->sent.bytes[at] = byte_of(number, at);
  ibv_sge sent = message->sent.whole(), read_back = message->read_back.whole(), count = message->count_before.whole();
  const auto key = static_cast<std::uint32_t>(target.key);

  ibv_send_wr read{
      reinterpret_cast<std::uint64_t>(message), nullptr, &read_back, 1, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED};
  ibv_send_wr send{0, &read, &sent, 1, IBV_WR_SEND_WITH_IMM};
  ibv_send_wr add{0, &send, &count, 1, IBV_WR_ATOMIC_FETCH_AND_ADD};
  ibv_send_wr write{0, &add, &sent, 1, IBV_WR_RDMA_WRITE};
  read.wr.rdma = write.wr.rdma = {target.address + slot_offset(number), key};
  add.wr.atomic = {target.address, 1, 0, key};
  send.imm_data = number;
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(id->qp, &write, &refused) == 0, "ibv_post_send");
}

void complete_all(rdma_cm_id* id) {
  for (std::uint64_t count = 0; count < kMessages; ++count) {
    ibv_wc completion{};
    check(rdma_get_send_comp(id, &completion) == 1 && completion.status == IBV_WC_SUCCESS, "a request");
    const auto* message = reinterpret_cast<Message*>(completion.wr_id);
    check_message(message->read_back.bytes, message->number, "the bytes of a READ");
    check(std::memcmp(message->count_before.bytes, &count, sizeof count) == 0, "the result of an atomic");
    delete message;
  }
}

void run_client() {
  rdma_cm_id* id = create_endpoint(0);
  check(rdma_connect(id, nullptr) == 0, "rdma_connect");
  Target target{};
  std::memcpy(&target, id->event->param.conn.private_data, sizeof target);
  std::array<std::thread, kPosters> posters;
  for (std::uint32_t first = 0; first < kPosters; ++first) {
    posters[first] = std::thread{[=] {
      for (std::uint32_t number = first; number < kMessages; number += kPosters) post_message(id, target, number);
    }};
  }
  complete_all(id);
  for (std::thread& poster : posters) poster.join();
  check(rdma_disconnect(id) == 0, "rdma_disconnect");
  rdma_destroy_ep(id);
}

void run(int argc, char** argv) {
  const std::string_view role = argc > 1 ? argv[1] : "";
  check(role == "server" || role == "client", "the first argument is server or client");
  role == "server" ? run_server() : run_client();
  if (argc > 2) commit(argv[2]);
  std::puts("exchanged");
}

}  // namespace

int main(int argc, char** argv) {
  if (std::getenv("TEST_END_MAIN_FIRST") != nullptr) {
    std::thread{[=, main_thread = pthread_self()] {
      pthread_join(main_thread, nullptr);
      run(argc, argv);
    }}.detach();
    pthread_exit(nullptr);
  }
  run(argc, argv);
}
