// Every call that sends or receives, behind one signature.
#pragma once

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "sockets/socket.hpp"

// What a program built with _FORTIFY_SOURCE calls.
extern "C" {
ssize_t __read_chk(int fd, void* buffer, size_t size, size_t room);
ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t room, int flags, sockaddr* from, socklen_t* length);
}

namespace verbena::test {

inline constexpr std::size_t kLargestForAnyForm = 48 * kKiB;  // Some go through a pipe.

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    must(pipe2(ends.data(), O_CLOEXEC));
    reader.reset(ends[0]);
    writer.reset(ends[1]);
  }
  os::Fd reader, writer;
};

struct Transfer {
  int fd;
  char* bytes;
  std::size_t size;
  int flags;
  std::array<iovec, 3> parts{{{bytes, size / 3}, {nullptr, 0}, {bytes + size / 3, size - size / 3}}};
  mmsghdr message{.msg_hdr = {.msg_iov = parts.data(), .msg_iovlen = parts.size()}};

  long length_if_one(int messages) const { return messages == 1 ? static_cast<long>(message.msg_len) : -1; }

  template <class Call>
  long from_file(const Call& call) const {
    const os::Fd file = make_memfd();
    checked(pwrite(file.get(), bytes, size, 0));
    return call(file.get());
  }
  long from_pipe() const {
    const Pipe pipe;
    checked(write(pipe.writer.get(), bytes, size));
    return splice(pipe.reader.get(), nullptr, fd, nullptr, size, 0);
  }
  long into_pipe() const {
    const Pipe pipe;
    // A pipe holds a number of fragments, however small, so ask until the socket has no more.
    long total = 0;
    do {
      const long moved = splice(fd, nullptr, pipe.writer.get(), nullptr, size - total, 0);
      if (moved <= 0) return total > 0 ? total : moved;
      total += checked(read(pipe.reader.get(), bytes + total, moved));
    } while (total < static_cast<long>(size) && Socket{fd}.unread() > 0);
    return total;
  }
};

struct Form {
  const char* name;
  bool takes_flags;
  long (*call)(Transfer&);
};

inline constexpr std::array<Form, 10> kSendForms{{
    {"write", false, [](Transfer& t) { return write(t.fd, t.bytes, t.size); }},
    {"writev", false, [](Transfer& t) { return writev(t.fd, t.parts.data(), t.parts.size()); }},
    {"pwritev2", false, [](Transfer& t) { return pwritev2(t.fd, t.parts.data(), t.parts.size(), -1, 0); }},
    {"send", true, [](Transfer& t) { return send(t.fd, t.bytes, t.size, t.flags); }},
    {"sendto", true, [](Transfer& t) { return sendto(t.fd, t.bytes, t.size, t.flags, nullptr, 0); }},
    {"sendmsg", true, [](Transfer& t) { return sendmsg(t.fd, &t.message.msg_hdr, t.flags); }},
    {"sendmmsg", true, [](Transfer& t) { return t.length_if_one(sendmmsg(t.fd, &t.message, 1, t.flags)); }},
    {"sendfile", false,
     [](Transfer& t) { return t.from_file([&](int file) { return sendfile(t.fd, file, nullptr, t.size); }); }},
    {"sendfile64", false,
     [](Transfer& t) { return t.from_file([&](int file) { return sendfile64(t.fd, file, nullptr, t.size); }); }},
    {"splice", false, [](Transfer& t) { return t.from_pipe(); }},
}};

inline constexpr std::array<Form, 11> kReceiveForms{{
    {"read", false, [](Transfer& t) { return read(t.fd, t.bytes, t.size); }},
    {"readv", false, [](Transfer& t) { return readv(t.fd, t.parts.data(), t.parts.size()); }},
    {"preadv2", false, [](Transfer& t) { return preadv2(t.fd, t.parts.data(), t.parts.size(), -1, 0); }},
    {"recv", true, [](Transfer& t) { return recv(t.fd, t.bytes, t.size, t.flags); }},
    {"recvfrom", true, [](Transfer& t) { return recvfrom(t.fd, t.bytes, t.size, t.flags, nullptr, nullptr); }},
    {"recvmsg", true, [](Transfer& t) { return recvmsg(t.fd, &t.message.msg_hdr, t.flags); }},
    {"recvmmsg", true, [](Transfer& t) { return t.length_if_one(recvmmsg(t.fd, &t.message, 1, t.flags, nullptr)); }},
    {"__read_chk", false, [](Transfer& t) { return __read_chk(t.fd, t.bytes, t.size, t.size); }},
    {"__recv_chk", true, [](Transfer& t) { return __recv_chk(t.fd, t.bytes, t.size, t.size, t.flags); }},
    {"__recvfrom_chk", true,
     [](Transfer& t) { return __recvfrom_chk(t.fd, t.bytes, t.size, t.size, t.flags, nullptr, nullptr); }},
    {"splice", false, [](Transfer& t) { return t.into_pipe(); }},
}};

inline long send_by(std::size_t form, Socket& socket, std::size_t size, int flags = 0) {
  std::string bytes = socket.outgoing.bytes(size);
  Transfer transfer{socket.fd, bytes.data(), size, flags};
  return socket.count_sent(kSendForms.at(form).call(transfer));
}

inline long receive_by(std::size_t form, Socket& socket, std::size_t size, int flags = 0) {
  std::string bytes(size, '\0');
  Transfer transfer{socket.fd, bytes.data(), size, flags};
  return socket.count_received(bytes.data(), kReceiveForms.at(form).call(transfer), flags);
}

}  // namespace verbena::test
