// The calls that carry bytes, and their flags.
#include <sys/ioctl.h>

#include "sockets/connection.hpp"
#include "sockets/forms.hpp"

namespace verbena::test {
namespace {

using Transfers = OnConnection;
ON_BOTH_PATHS(Transfers);

TEST_P(Transfers, EveryWayToSendMeetsEveryWayToReceive) {
  for (std::size_t sender = 0; sender < kSendForms.size(); ++sender) {
    for (std::size_t receiver = 0; receiver < kReceiveForms.size(); ++receiver) {
      SCOPED_TRACE(std::string{kSendForms[sender].name} + " to " + kReceiveForms[receiver].name);
      const std::size_t size = 1 + sender * receiver * 401;
      ASSERT_EQ(a([=](Socket& s) { return send_by(sender, s, size); }), size);
      b([=](Socket& s) { s.await_unread(size); });
      ASSERT_EQ(b([=](Socket& s) { return receive_by(receiver, s, kLargestForAnyForm); }), size);
    }
  }
  expect_nothing_went_by_tcp();
}

TEST_P(Transfers, EveryWayToReceiveBlocksUntilBytesCome) {
  for (std::size_t form = 0; form < kReceiveForms.size(); ++form) {
    const auto receiving = b.block_in([=](Socket& s) { return receive_by(form, s, 100); });
    a.send(1);
    EXPECT_EQ(receiving.get(), 1) << kReceiveForms[form].name;
  }
  expect_nothing_went_by_tcp();
}

TEST_P(Transfers, EveryWayToReceiveGivesEagainOnASocketThatDoesNotBlock) {
  b([](Socket& s) {
    s.set_blocking(false);
    for (std::size_t form = 0; form < kReceiveForms.size(); ++form) {
      EXPECT_EQ(receive_by(form, s, 100), -EAGAIN) << kReceiveForms[form].name;
    }
  });
}

TEST_P(Transfers, EveryWayToSendStopsAtAFullSocketAndLosesNothing) {
  const std::size_t sent = a([](Socket& s) {
    const std::uint64_t start = s.outgoing.start;
    s.set_blocking(false);
    for (std::size_t form = 0; form < kSendForms.size(); ++form) {
      long result = 1;
      while (result > 0) result = send_by(form, s, kLargestForAnyForm);
      EXPECT_EQ(result, -EAGAIN) << kSendForms[form].name;
    }
    return s.outgoing.start - start;
  });
  b.receive(sent);
  connection.round_trip();
}

TEST_P(Transfers, PeekLeavesTheBytesAndDontwaitDoesNotWait) {
  for (std::size_t form = 0; form < kReceiveForms.size(); ++form) {
    if (!kReceiveForms[form].takes_flags) continue;
    SCOPED_TRACE(kReceiveForms[form].name);
    a.send(300);
    b([=](Socket& s) {
      s.await_unread(300);
      EXPECT_EQ(receive_by(form, s, 100, MSG_PEEK), 100);
      EXPECT_EQ(receive_by(form, s, 999, MSG_PEEK), 300);
      EXPECT_EQ(receive_by(form, s, 50, MSG_TRUNC), 50);
      EXPECT_EQ(s.unread(), 250);
      EXPECT_EQ(receive_by(form, s, 999, MSG_DONTWAIT | MSG_WAITALL), 250);
      EXPECT_EQ(receive_by(form, s, 999, MSG_DONTWAIT), -EAGAIN);
      EXPECT_EQ(receive_by(form, s, 999, MSG_DONTWAIT | MSG_PEEK), -EAGAIN);
    });
  }
  expect_nothing_went_by_tcp();
}

TEST_P(Transfers, WaitallWaitsForAllOrForTheEnd) {
  for (const int peek : {+MSG_PEEK, 0}) {
    a.send(10);
    const auto receiving = b.block_in([=](Socket& s) { return s.try_receive(30, MSG_WAITALL | peek); });
    a.send(20);
    EXPECT_EQ(receiving.get(), 30);
    if (peek != 0) b.receive(30);
  }
  const auto receiving = b.block_in([](Socket& s) { return s.try_receive(30, MSG_WAITALL); });
  a.send(7);
  a.close();
  EXPECT_EQ(receiving.get(), 7);
}

TEST_P(Transfers, OneCallCarriesMoreThanAnyBufferHolds) {
  constexpr std::size_t kSize = 12 * kMiB + 1;
  const auto sending = a.start([](Socket& s) { return s.try_send(kSize, 0); });
  EXPECT_EQ(b.try_receive(kSize, MSG_WAITALL), kSize);
  EXPECT_EQ(sending.get(), kSize);
}

// It is bad practice, but the kernel's buffers have always let programs get away with it.
TEST_P(Transfers, BothEndsMayWriteAMebibyteBeforeEitherReads) {
  a.send(kMiB);
  b.send(kMiB);
  a.receive(kMiB);
  b.receive(kMiB);
}

TEST_P(Transfers, ManySmallWritesNeedNoReader) {
  server.stop();
  a([](Socket& s) {
    for (int count = 0; count < 20'000; ++count) s.send(3);
  });
  server.resume();
  b.receive(60'000);
}

TEST_P(Transfers, EmptyCallsCarryNothing) {
  a([](Socket& s) {
    char byte = 0;
    EXPECT_EQ(s.try_send(0), 0);
    EXPECT_EQ(outcome(writev(s.fd, nullptr, 0)), 0);
    EXPECT_EQ(outcome(read(s.fd, &byte, 0)), 0);
  });
  EXPECT_EQ(b.readiness(), POLLOUT);
}

TEST_P(Transfers, SeveralMessagesGoInOneCall) {
  a([](Socket& s) {
    std::string bytes = s.outgoing.bytes(30);
    Transfer first{s.fd, bytes.data(), 10}, second{s.fd, &bytes[10], 20};
    std::array messages{first.message, second.message};
    EXPECT_EQ(sendmmsg(s.fd, messages.data(), 2, 0), 2);
    EXPECT_EQ(s.count_sent(messages[0].msg_len + messages[1].msg_len), 30);
  });
  b([](Socket& s) {
    s.await_unread(30);
    std::string bytes(75, '\0');
    Transfer first{s.fd, bytes.data(), 25}, second{s.fd, &bytes[25], 25}, third{s.fd, &bytes[50], 25};
    std::array messages{first.message, second.message, third.message};
    EXPECT_EQ(recvmmsg(s.fd, messages.data(), 3, MSG_WAITFORONE, nullptr), 2);
    EXPECT_EQ(messages[0].msg_len, 25);
    EXPECT_EQ(s.count_received(bytes.data(), 25 + messages[1].msg_len), 30);
  });
  expect_nothing_went_by_tcp();
}

TEST_P(Transfers, AStreamNamesNoSenderAndHasNoControlData) {
  a.send(2);
  b([](Socket& s) {
    char byte = 0;
    Address from;
    EXPECT_EQ(s.count_received(&byte, recvfrom(s.fd, &byte, 1, 0, from.get(), &from.length)), 1);
    EXPECT_EQ(from.length, 0);
    iovec part{&byte, 1};
    std::array<char, 64> control{};
    msghdr message{from.get(), sizeof from.storage, &part, 1, control.data(), control.size(), -1};
    EXPECT_EQ(s.count_received(&byte, recvmsg(s.fd, &message, 0)), 1);
    EXPECT_EQ(message.msg_namelen, 0);
    EXPECT_EQ(message.msg_controllen, 0);
    EXPECT_EQ(message.msg_flags, 0);
  });
}

TEST_P(Transfers, BadVectorsAreRefusedAndLoseNothing) {
  a.send(5);
  b([](Socket& s) {
    char byte = 0;
    std::vector<iovec> parts(IOV_MAX + 1, {&byte, 1});
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    s.await_unread(5);
    EXPECT_EQ(outcome(readv(s.fd, parts.data(), IOV_MAX + 1)), -EINVAL);
    EXPECT_EQ(outcome(writev(s.fd, parts.data(), IOV_MAX + 1)), -EINVAL);
    EXPECT_EQ(outcome(sendmsg(s.fd, &message, 0)), -EMSGSIZE);
    EXPECT_EQ(outcome(preadv2(s.fd, parts.data(), 1, 0, 0)), -ESPIPE);
    s.receive(5);
  });
  connection.round_trip();
}

TEST_P(Transfers, SendfileMovesTheOffsetThatItIsGivenOrElseTheFilesOwn) {
  static constexpr off_t kSize = 3 * kMiB;
  const auto sending = a.start([](Socket& s) {
    const os::Fd file = make_memfd();
    checked(pwrite(file.get(), s.outgoing.bytes(kSize).data(), kSize, 0));
    EXPECT_EQ(s.count_sent(sendfile(s.fd, file.get(), nullptr, 1000)), 1000);
    off_t offset = 1000;
    EXPECT_EQ(s.count_sent(sendfile(s.fd, file.get(), &offset, 2 * kSize)), kSize - 1000);
    EXPECT_EQ(offset, kSize);
    EXPECT_EQ(lseek(file.get(), 0, SEEK_CUR), 1000);
    EXPECT_EQ(outcome(sendfile(s.fd, file.get(), &offset, 1)), 0);
    EXPECT_EQ(outcome(sendfile(s.fd, -1, nullptr, 1)), -EBADF);
  });
  b.receive(kSize);
  sending.get();
}

TEST_P(Transfers, SpliceLeavesInThePipeWhatTheSocketDoesNotTake) {
  const std::size_t sent = a([](Socket& s) {
    const std::uint64_t start = s.outgoing.start;
    const Pipe pipe;
    s.set_blocking(false);
    for (;;) {
      constexpr long kPart = 30'001;
      checked(write(pipe.writer.get(), s.outgoing.bytes(kPart).data(), kPart));
      const long taken = std::max(s.count_sent(splice(pipe.reader.get(), nullptr, s.fd, nullptr, kPart, 0)), 0L);
      EXPECT_EQ(Socket{pipe.reader.get()}.unread(), kPart - taken);
      if (taken < kPart) return s.outgoing.start - start;
    }
  });
  b.receive(sent);
}

TEST_P(Transfers, SpliceLeavesInTheSocketWhatThePipeDoesNotTake) {
  a.send(100);
  b([](Socket& s) {
    const Pipe pipe;
    const std::string filling(checked(fcntl(pipe.writer.get(), F_GETPIPE_SZ)), 'x');
    checked(write(pipe.writer.get(), filling.data(), filling.size()));
    s.await_unread(100);
    EXPECT_EQ(outcome(splice(s.fd, nullptr, pipe.writer.get(), nullptr, 100, SPLICE_F_NONBLOCK)), -EAGAIN);
    EXPECT_EQ(outcome(splice(s.fd, nullptr, make_memfd().get(), nullptr, 100, 0)), -EINVAL);
    s.receive(100);
  });
}

TEST_P(Transfers, UrgentDataArrivesBesideTheStream) {
  a([](Socket& s) {
    s.send(10);
    EXPECT_EQ(send(s.fd, "!", 1, MSG_OOB), 1);
  });
  b([](Socket& s) {
    char urgent = 0;
    s.await(POLLPRI);
    EXPECT_EQ(recv(s.fd, &urgent, 1, MSG_OOB), 1);
    EXPECT_EQ(urgent, '!');
    s.receive(10);
  });
  connection.round_trip();
}

TEST_P(Transfers, ALowWaterMarkHoldsBackReadinessAndReads) {
  b([](Socket& s) { s.set_option(SOL_SOCKET, SO_RCVLOWAT, 20); });
  a.send(10);
  b([](Socket& s) { s.await_unread(10); });
  EXPECT_EQ(b.readiness(), POLLOUT);
  const auto receiving = b.block_in([](Socket& s) { return s.try_receive(100, 0); });
  a.send(20);
  EXPECT_EQ(receiving.get(), 30);
}

}  // namespace
}  // namespace verbena::test
