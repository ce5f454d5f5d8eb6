#include "udp/pcap_writer.hpp"

#include <chrono>

#include "os/append_file.hpp"

namespace verbena::udp {
namespace {

// pcapng, in the host's byte order. Each block begins with its type and size, and ends with its size.
struct FileStart {
  std::array<std::uint32_t, 3> section{0x0a0d'0d0a, 28, 0x1a2b'3c4d};
  std::array<std::uint16_t, 2> version{1, 0};
  std::array<std::uint32_t, 3> section_end{~0U, ~0U, 28};  // Its length is not known.
  std::array<std::uint32_t, 2> description{1, 20};
  std::array<std::uint16_t, 2> link_type{101, 0};  // Raw IP.
  std::array<std::uint32_t, 2> description_end{0, 20};
};

struct PacketBlock {
  std::uint32_t type = 6;
  std::uint32_t size;
  std::uint32_t interface_id = 0;
  std::uint32_t microseconds_high;
  std::uint32_t microseconds_low;
  std::uint32_t captured;
  std::uint32_t original;
};

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span{&value, 1});
}

}  // namespace

Result<PcapWriter> PcapWriter::open(const std::string& path) {
  PcapWriter pcap;
  if (path.empty()) return pcap;
  pcap.file_ = os::open_for_appending(path.c_str(), bytes_of(FileStart{}));
  if (!pcap.file_) return Error{errno, "packets cannot be recorded in {}", std::string_view{path}};
  return pcap;
}

void PcapWriter::record(const wire::Envelope& envelope, std::uint16_t identification,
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
  os::append(file_, {bytes_of(block), {headers.data(), headers_size}, packet, bytes_of(block.size)});
}

}  // namespace verbena::udp
