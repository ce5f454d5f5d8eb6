#include "udp/tap.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <chrono>

#include "os/linux/descriptors.hpp"

namespace verbena::udp {
namespace {

// pcapng, in the host's byte order. Each block begins with its type and size, and ends with its size.
struct FileStart {
  std::array<std::uint32_t, 3> section{0x0a0d'0d0a, 28, 0x1a2b'3c4d};
  std::array<std::uint16_t, 2> version{1, 0};
  std::array<std::uint32_t, 3> section_end{~0U, ~0U, 28};  // Its length is not known.
  std::array<std::uint32_t, 2> interface {
    1, 20
  };
  std::array<std::uint16_t, 2> link_type{101, 0};  // Raw IP.
  std::array<std::uint32_t, 2> interface_end{0, 20};
};

struct PacketBlock {
  std::uint32_t type = 6;
  std::uint32_t size;
  std::uint32_t interface = 0;
  std::uint32_t microseconds_high;
  std::uint32_t microseconds_low;
  std::uint32_t captured;
  std::uint32_t original;
};

}  // namespace

Result<Tap> Tap::open(const std::string& path) {
  Tap pcap;
  if (path.empty()) return pcap;
  pcap.file_ = os::open_fd(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  const int fd = pcap.file_.get();
  const FileStart start;
  if (fd < 0 || flock(fd, LOCK_EX) != 0 || (lseek(fd, 0, SEEK_END) == 0 && write(fd, &start, sizeof start) < 0)) {
    return Error{errno, "packets cannot be recorded in {}", std::string_view{path}};
  }
  flock(fd, LOCK_UN);
  return pcap;
}

void Tap::record(const wire::Envelope& envelope, std::uint16_t identification,
                 std::span<const std::byte> packet) const {
  std::array<std::byte, wire::kMaxNetworkHeadersSize> headers;
  const std::size_t headers_size = encode_network_headers(envelope, identification, packet.size(), headers);
  const auto length = static_cast<std::uint32_t>(headers_size + packet.size());  // Both are whole words.
  const std::uint64_t now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds{1};
  PacketBlock block{.size = static_cast<std::uint32_t>(sizeof block + length + sizeof block.size),
                    .microseconds_high = static_cast<std::uint32_t>(now >> 32),
                    .microseconds_low = static_cast<std::uint32_t>(now),
                    .captured = length,
                    .original = length};
  const std::array<iovec, 4> parts{{{&block, sizeof block},
                                    {headers.data(), headers_size},
                                    {const_cast<std::byte*>(packet.data()), packet.size()},
                                    {&block.size, sizeof block.size}}};
  syscall(SYS_writev, file_.get(), parts.data(), parts.size());
}

}  // namespace verbena::udp
