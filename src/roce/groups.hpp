// The IP multicast groups that this process's QPs are attached to, each with a socket on every interface of the fabric.
// The service thread reads them. Thread-safe.
#pragma once

#include <list>
#include <map>

#include "roce/rx_path.hpp"

namespace verbena::roce {

class Groups {
 public:
  Groups(fabric::Session& session, RxPath& rx_path) : session_(session), rx_path_(rx_path) {}

  Status attach(const IpAddress& gid, const device::SendContext& member);
  void detach(const IpAddress& gid, std::uint32_t qp_number);

 private:
  struct Group {
    std::list<udp::Socket> sockets;
    std::map<std::uint32_t, bool> blocks_own;  // By QP number: whether it blocks multicast loopback.
  };

  Status join(const IpAddress& gid, Group& group);
  void leave(const IpAddress& gid);
  void on_readable(const IpAddress& gid);

  fabric::Session& session_;
  RxPath& rx_path_;  // Its lock guards the groups.
  std::map<IpAddress, Group> groups_;
};

}  // namespace verbena::roce
