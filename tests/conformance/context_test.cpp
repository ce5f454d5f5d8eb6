// What a program may do with a context's descriptors and its table of operations.
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <filesystem>

#include "support/tables.hpp"

namespace verbena::test {
namespace {

short readiness_of(int fd) {
  pollfd asked{.fd = fd, .events = POLLIN | POLLOUT};
  return poll(&asked, 1, 0) > 0 ? asked.revents : short{0};
}

std::ptrdiff_t open_descriptors() { return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {}); }

TEST(Descriptors, OfEventsAreNeverWritable) {
  auto [a, b] = connected();
  Node& node = a.node();
  EXPECT_EQ(readiness_of(node.context->async_fd), 0);
  must(ibv_req_notify_cq(node.send_cq.get(), 0));
  EXPECT_EQ(a.perform(a.request(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
  ASSERT_TRUE(is_readable(node.channel->fd, kTimeout));
  EXPECT_EQ(readiness_of(node.channel->fd), POLLIN);
}

TEST(Descriptors, OfManyChannelsStayUnwritableWhileOthersComeAndGo) {
  const Node node;
  const std::ptrdiff_t before = open_descriptors();
  std::vector<Owned<ibv_comp_channel>> channels;
  for (int i = 0; i < 150; ++i) {
    channels.push_back(own(ibv_create_comp_channel(node.context.get())));
    if (i % 3 == 2) channels.erase(channels.begin());
  }
  for (const auto& channel : channels) EXPECT_EQ(readiness_of(channel->fd), 0);
  EXPECT_LE(open_descriptors() - before, 100 + 15 + std::min(100L, sysconf(_SC_OPEN_MAX) / 8));  // Some are pipes.
  channels.clear();
  EXPECT_LE(open_descriptors(), before);
}

TEST(Descriptors, ForCommandsIsADeviceWithFlagsOfItsOwn) {
  const auto context = open_device();
  struct stat status {};
  must(fstat(context->cmd_fd, &status));
  EXPECT_TRUE(S_ISCHR(status.st_mode));
  must(fcntl(context->cmd_fd, F_SETFL, O_NONBLOCK));
  EXPECT_EQ(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK, 0);
}

template <class Function>
Function* old_entry(void* (*entry)()) {
  return reinterpret_cast<Function*>(must(reinterpret_cast<void*>(entry)));
}

TEST(OldOperations, AreAllThere) {
  const auto context = open_device();
  EXPECT_THAT((std::bit_cast<std::array<void*, sizeof context->ops / sizeof(void*)>>(context->ops)),
              testing::Each(testing::NotNull()));
}

TEST(OldOperations, WorkAsTheVerbsDo) {
  const End end;
  const ibv_context_ops& table = end.qp->context->ops;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr creation{};
  EXPECT_EQ(old_entry<decltype(ibv_query_qp)>(table._compat_query_qp)(end.qp, &attributes, IBV_QP_CAP, &creation), 0);
  EXPECT_EQ(creation.cap.max_send_wr, end.query().cap.max_send_wr);
  attributes.qp_state = IBV_QPS_RTS;
  EXPECT_EQ(old_entry<decltype(ibv_modify_qp)>(table._compat_modify_qp)(end.qp, &attributes, IBV_QP_STATE), EINVAL);

  using CreateCq = ibv_cq*(ibv_context*, int, ibv_comp_channel*, int);
  ibv_cq* cq = must(old_entry<CreateCq>(table._compat_create_cq)(end.qp->context, 7, nullptr, 0));
  EXPECT_GE(cq->cqe, 7);
  EXPECT_EQ(old_entry<decltype(ibv_destroy_cq)>(table._compat_destroy_cq)(cq), 0);
}

}  // namespace
}  // namespace verbena::test
