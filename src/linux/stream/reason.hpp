// Why a connection is on TCP, and the sentence that the log gives for each reason.
#pragma once

#include <cstdint>

namespace verbena::stream {

enum class Reason : std::uint8_t {
  none,
  little_traffic,
  under_way,
  no_switch,
  outside_fabric,
  declined,
  peer_left,
  link_failed,
  at_cap,
  near_limit,
  slow_path,
  no_device,
  no_resources,
  half_closed,
  shared,
  fork,
  exec,
  scm_rights,
  exit,
  stdio,
  io_uring,
  sandbox,
  descriptor,
  namespaces,
  option,
  call,
};

constexpr const char* sentence_for(Reason reason) {
  switch (reason) {
    case Reason::none: return "";
    case Reason::little_traffic: return "too little traffic";
    case Reason::under_way: return "the move had not finished";
    case Reason::no_switch: return "the peer has no switch, or is not ready to move";
    case Reason::outside_fabric: return "the peer is outside the fabric, or this end's address is";
    case Reason::declined: return "the peer declined";
    case Reason::peer_left: return "the peer left RDMA";
    case Reason::link_failed: return "the peer left RDMA without a word, or the queue pair failed";
    case Reason::at_cap: return "ring memory is at its cap";
    case Reason::near_limit: return "the process is near one of its limits";
    case Reason::slow_path: return "the peer is far away, and TCP is faster";
    case Reason::no_device: return "no RDMA device";
    case Reason::no_resources: return "the RDMA device refused";
    case Reason::half_closed: return "the connection is shut down";
    case Reason::shared: return "shared with another process";
    case Reason::fork: return "handed over by fork";
    case Reason::exec: return "handed over by exec";
    case Reason::scm_rights: return "handed over by SCM_RIGHTS";
    case Reason::exit: return "the process is exiting";
    case Reason::stdio: return "the switch cannot follow stdio, which may use this descriptor";
    case Reason::io_uring: return "the switch cannot follow io_uring, which this process may use";
    case Reason::sandbox: return "the process has a seccomp filter";
    case Reason::descriptor: return "the process wanted a descriptor number of Verbena's";
    case Reason::namespaces: return "the process changed its namespaces";
    case Reason::option: return "the switch cannot follow an option of this socket";
    case Reason::call: return "the switch cannot follow a call that was made on this socket";
  }
  return "";
}

}  // namespace verbena::stream
