#include "agent/linux/fd_store.hpp"

#include <sys/socket.h>

#include <array>
#include <climits>
#include <cstring>

namespace verbena::agent {
namespace {

constexpr std::size_t kMaxFilesInABatch = 64;

// A message of one byte, with room for descriptors.
struct Batch {
  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFilesInABatch * sizeof(int))> control{};
  msghdr header{.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
};

// Empty after the last.
Result<FdStore::Files> peek_at_next(const os::Fd& handle) {
  Batch batch;
  FdStore::Files files;
  if (recvmsg(handle.get(), &batch.header, MSG_PEEK | MSG_DONTWAIT) < 0) {
    return errno == EAGAIN ? Result<FdStore::Files>{std::move(files)} : Error::from_errno("recvmsg");
  }
  const cmsghdr* control = CMSG_FIRSTHDR(&batch.header);
  for (std::size_t offset = 0; control != nullptr && CMSG_LEN(offset) < control->cmsg_len; offset += sizeof(int)) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(control) + offset, sizeof file);
    files.emplace_back(file);
  }
  if ((batch.header.msg_flags & MSG_CTRUNC) != 0) return Error{EMFILE, "the agent has too few descriptors free"};
  return files;
}

}  // namespace

Result<FdStore> FdStore::create() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) != 0) return Error::from_errno("socketpair");
  FdStore store{os::Fd{ends[0]}, os::Fd{ends[1]}};
  constexpr int kAsMuchAsAllowed = INT_MAX / 2;
  setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &kAsMuchAsAllowed, sizeof kAsMuchAsAllowed);
  VERBENA_TRY(store.add(std::span{ends}.last(1)));
  return store;
}

Result<FdStore> FdStore::reopen(os::Fd handle, std::vector<Files>& batches) {
  constexpr int kStart = 0;
  if (setsockopt(handle.get(), SOL_SOCKET, SO_PEEK_OFF, &kStart, sizeof kStart) != 0) {
    return Error::from_errno("setsockopt");
  }
  VERBENA_TRY_LET(write_end, peek_at_next(handle));
  if (write_end.size() != 1) return Error{EPROTO, "a store begins with {} files, not one", write_end.size()};
  for (;;) {
    VERBENA_TRY_LET(files, peek_at_next(handle));
    if (files.empty()) return FdStore{std::move(handle), std::move(write_end[0])};
    batches.push_back(std::move(files));
  }
}

void FdStore::empty() const {
  for (char byte = 0; recv(handle_.get(), &byte, sizeof byte, MSG_DONTWAIT) > 0;) {
  }
}

Status FdStore::add(std::span<const int> files) const {
  if (files.size() > kMaxFilesInABatch) return Error{EINVAL, "{} files are too many for a batch", files.size()};
  Batch batch;
  batch.header.msg_controllen = CMSG_SPACE(files.size_bytes());
  cmsghdr* control = CMSG_FIRSTHDR(&batch.header);
  control->cmsg_len = CMSG_LEN(files.size_bytes());
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(control), files.data(), files.size_bytes());
  if (sendmsg(write_end_.get(), &batch.header, MSG_DONTWAIT) >= 0) return {};
  return errno == EAGAIN ? Error{ENOBUFS, "the store is full"} : Error::from_errno("sendmsg");
}

}  // namespace verbena::agent
