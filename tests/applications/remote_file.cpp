// remote_file serve|exchange ADDRESS PORT FILE
//
// The server offers its file through librpma. The client's file is twice as long: it reads the server's into its second
// half, writes its first half over the server's, and then marks the server's first word with an atomic write.
#include <fcntl.h>
#include <librpma.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string_view>
#include <vector>

namespace {

void must(int error, std::source_location place = std::source_location::current()) {
  if (error == 0) return;
  std::fprintf(stderr, "line %u: %d, %s\n", place.line(), error, rpma_err_2str(error));
  std::exit(1);
}

class Party {
 public:
  Party(const char* address, const char* port, const char* file, bool serves) : address_(address), port_(port) {
    ibv_context* device = nullptr;
    must(rpma_utils_get_ibv_context(address, serves ? RPMA_UTIL_IBV_CONTEXT_LOCAL : RPMA_UTIL_IBV_CONTEXT_REMOTE,
                                    &device));
    must(rpma_peer_new(device, &peer_));
    const int descriptor = open(file, O_RDWR);
    size_ = lseek(descriptor, 0, SEEK_END);
    const int usage = serves ? RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY
                             : RPMA_MR_USAGE_READ_DST | RPMA_MR_USAGE_WRITE_SRC;
    must(rpma_mr_reg(peer_, mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0), size_, usage,
                     &region_));
  }

  void serve() {
    std::size_t length = 0;
    must(rpma_mr_get_descriptor_size(region_, &length));
    std::vector<char> descriptor(length);
    must(rpma_mr_get_descriptor(region_, descriptor.data()));
    const rpma_conn_private_data offer{descriptor.data(), static_cast<std::uint8_t>(length)};
    rpma_ep* listener = nullptr;
    rpma_conn_req* request = nullptr;
    must(rpma_ep_listen(peer_, address_, port_, &listener));
    must(rpma_ep_next_conn_req(listener, nullptr, &request));
    must(rpma_conn_req_connect(&request, &offer, &connection_));
    await(RPMA_CONN_ESTABLISHED);
    await(RPMA_CONN_CLOSED);
    must(rpma_conn_disconnect(connection_));
  }

  void exchange() {
    rpma_mr_remote* const target = connect();
    const std::size_t half = size_ / 2;
    complete(rpma_read(connection_, region_, half, target, 0, half, RPMA_F_COMPLETION_ALWAYS, nullptr));
    must(rpma_write(connection_, target, 0, region_, 0, half, RPMA_F_COMPLETION_ON_ERROR, nullptr));
    must(rpma_atomic_write(connection_, target, 0, "complete", RPMA_F_COMPLETION_ON_ERROR, nullptr));
    complete(rpma_flush(connection_, target, 0, half, RPMA_FLUSH_TYPE_VISIBILITY, RPMA_F_COMPLETION_ALWAYS, nullptr));
    must(rpma_conn_disconnect(connection_));
    await(RPMA_CONN_CLOSED);
  }

 private:
  rpma_mr_remote* connect() {
    rpma_conn_req* request = nullptr;
    must(rpma_conn_req_new(peer_, address_, port_, nullptr, &request));
    must(rpma_conn_req_connect(&request, nullptr, &connection_));
    await(RPMA_CONN_ESTABLISHED);
    rpma_conn_private_data offer{};
    std::size_t length = 0;
    rpma_mr_remote* theirs = nullptr;
    must(rpma_conn_get_private_data(connection_, &offer));
    must(rpma_mr_get_descriptor_size(region_, &length));
    must(rpma_mr_remote_from_descriptor(offer.ptr, length, &theirs));
    return theirs;
  }

  void await(rpma_conn_event expected) const {
    rpma_conn_event event = RPMA_CONN_UNDEFINED;
    must(rpma_conn_next_event(connection_, &event));
    must(event == expected ? 0 : RPMA_E_UNKNOWN);
  }

  void complete(int posting_error) const {
    must(posting_error);
    rpma_cq* queue = nullptr;
    ibv_wc completion{};
    must(rpma_conn_get_cq(connection_, &queue));
    must(rpma_cq_wait(queue));
    must(rpma_cq_get_wc(queue, 1, &completion, nullptr));
    must(completion.status);
  }

  const char* address_;
  const char* port_;
  std::size_t size_ = 0;
  rpma_peer* peer_ = nullptr;
  rpma_mr_local* region_ = nullptr;
  rpma_conn* connection_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const bool serves = std::string_view{argv[1]} == "serve";
  Party party{argv[2], argv[3], argv[4], serves};
  serves ? party.serve() : party.exchange();
}
