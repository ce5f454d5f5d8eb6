// An address handle: a UD destination, resolved to a route when it is created.
#pragma once

#include "device/domains.hpp"
#include "device/route.hpp"

namespace verbena::device {

class AddressHandle final : public ibv_ah, public Object {
 public:
  explicit AddressHandle(Context& owner);
  Status open(ProtectionDomain& domain, const ibv_ah_attr& attr);

  const shm::Route& route() const { return route_; }
  std::uint32_t pd_number() const { return pd_number_; }

 private:
  Use<ProtectionDomain> domain_{*this};
  std::uint32_t pd_number_ = 0;
  shm::Route route_;
};

}  // namespace verbena::device
