// The fabric's GID table, which the agent keeps so that all processes agree on its indexes. A shared fabric has one for
// each network namespace, made from what the processes there report.
#pragma once

#include "agent/member.hpp"
#include "fabric/address_watch.hpp"

namespace verbena::agent {

class AddressTables {
 public:
  // `on_change` is not called in a shared fabric.
  AddressTables(os::EventLoop& loop, const config::Settings& settings, const MemberTable& members,
                std::function<void()> on_change);

  // `network` is a network namespace, or zero if the fabric is not shared. Empty if no member is in it.
  const fabric::GidTable& of(std::uint64_t network) const;
  // Where a datagram for `address` goes: to the sender's own namespace if that has it, or else to the only one that
  // does.
  std::optional<std::uint64_t> network_with(const IpAddress& address, const Member* sender) const;

  void inherit(const Member& member, const fabric::GidTable& replayed);
  void follow(const Member& member, const fabric::GidTable& assigned);
  void tell(Member& member) const;
  void forget_unused();

 private:
  struct Reported {
    fabric::GidTable table;
    bool has_inherited = false;
  };

  void tell_all_in(std::uint64_t network) const;

  const MemberTable& members_;
  std::optional<fabric::AddressWatch> own_;  // Unless the fabric is shared.
  std::map<std::uint64_t, Reported> reported_;
};

}  // namespace verbena::agent
