#pragma once

#include "base/ip_address.hpp"
#include "base/result.hpp"
#include "base/socket_address.hpp"
#include "config/instruments.hpp"
#include "os/fd.hpp"

namespace verbena::udp {

// What every socket gives a unicast packet that names no other.
inline constexpr std::uint8_t kUsualHopLimit = 64;

// The control message that holds an IPv6 packet's traffic class and flow label. libc's headers lack it.
inline constexpr int kIpv6FlowInfo = 11;

// A UDP socket that is set up for RoCEv2: unconnected and with don't-fragment, so that the IP identification is known.
class Socket {
 public:
  // Joins the SO_REUSEPORT group of the endpoint, or begins it.
  static Result<Socket> bind(const IpEndpoint& endpoint, const config::Instruments& instruments);
  // One that takes no packets. Others of its kind may have the same endpoint.
  static Result<Socket> bind_for_sending(const IpEndpoint& endpoint);
  // Gets a copy of all that is sent to a multicast address on that interface.
  static Result<Socket> join(const IpEndpoint& group, const config::Instruments& instruments);
  // Takes over one that another process has bound.
  Socket(os::Fd fd, const IpEndpoint& endpoint);

  int fd() const { return fd_.get(); }
  const IpEndpoint& endpoint() const { return endpoint_; }
  // Whether the kernel splits a segmented send from that address, by trying one.
  static bool can_segment_from(const IpEndpoint& endpoint);
  // How many datagrams have found it full since the last call.
  std::uint32_t take_overflows();
  void close() { fd_.reset(); }

 private:
  os::Fd fd_;
  IpEndpoint endpoint_;
  std::uint32_t overflows_seen_ = 0;
};

}  // namespace verbena::udp
