#include "agent/vault.hpp"

#include <sys/socket.h>

#include <array>
#include <climits>
#include <cstring>

#include "os/linux/descriptors.hpp"

namespace verbena::agent {
namespace {

constexpr std::size_t kMaxFilesInADeposit = 64;

// A message of one byte, with room for descriptors.
struct Deposit {
  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFilesInADeposit * sizeof(int))> control{};
  msghdr header{.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
};

// Empty after the last.
Result<Vault::Files> peek_at_next(const os::Fd& keeper) {
  Deposit deposit;
  Vault::Files files;
  if (recvmsg(keeper.get(), &deposit.header, MSG_PEEK | MSG_DONTWAIT) < 0) {
    return errno == EAGAIN ? Result<Vault::Files>{std::move(files)} : Error::from_errno("recvmsg");
  }
  const cmsghdr* control = CMSG_FIRSTHDR(&deposit.header);
  for (std::size_t offset = 0; control != nullptr && CMSG_LEN(offset) < control->cmsg_len; offset += sizeof(int)) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(control) + offset, sizeof file);
    files.emplace_back(file);
  }
  if ((deposit.header.msg_flags & MSG_CTRUNC) != 0) return Error{EMFILE, "the agent has too few descriptors free"};
  return files;
}

}  // namespace

Result<Vault> Vault::create() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) != 0) return Error::from_errno("socketpair");
  Vault vault{os::Fd{ends[0]}, os::Fd{ends[1]}};
  constexpr int kAsMuchAsAllowed = INT_MAX / 2;
  setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &kAsMuchAsAllowed, sizeof kAsMuchAsAllowed);
  VERBENA_TRY(vault.deposit(std::span{ends}.last(1)));
  return vault;
}

Result<Vault> Vault::reopen(os::Fd keeper, std::vector<Files>& deposits) {
  constexpr int kStart = 0;
  if (setsockopt(keeper.get(), SOL_SOCKET, SO_PEEK_OFF, &kStart, sizeof kStart) != 0) {
    return Error::from_errno("setsockopt");
  }
  VERBENA_TRY_LET(inlet, peek_at_next(keeper));
  if (inlet.size() != 1) return Error{EPROTO, "a vault begins with {} files, not one", inlet.size()};
  for (;;) {
    VERBENA_TRY_LET(files, peek_at_next(keeper));
    if (files.empty()) return Vault{std::move(keeper), std::move(inlet[0])};
    deposits.push_back(std::move(files));
  }
}

void Vault::empty() const {
  for (char byte = 0; recv(keeper_.get(), &byte, sizeof byte, MSG_DONTWAIT) > 0;) {
  }
}

Status Vault::deposit(std::span<const int> files) const {
  if (files.size() > kMaxFilesInADeposit) return Error{EINVAL, "{} files are too many for a deposit", files.size()};
  Deposit deposit;
  deposit.header.msg_controllen = CMSG_SPACE(files.size_bytes());
  cmsghdr* control = CMSG_FIRSTHDR(&deposit.header);
  control->cmsg_len = CMSG_LEN(files.size_bytes());
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(control), files.data(), files.size_bytes());
  if (sendmsg(inlet_.get(), &deposit.header, MSG_DONTWAIT) >= 0) return {};
  return errno == EAGAIN ? Error{ENOBUFS, "the vault is full"} : Error::from_errno("sendmsg");
}

}  // namespace verbena::agent
