#pragma once

#include "device/context.hpp"
#include "device/domains.hpp"

namespace verbena::device {

class AddressHandle final : public ibv_ah, public Object {
 public:
  explicit AddressHandle(Context& owner) : ibv_ah{owner.handle()}, Object(owner, ObjectKind::address_handle) {}

  Status open(ProtectionDomain& domain, const ibv_ah_attr& attr) {
    VERBENA_TRY_LET(resolved, resolve_route(device().session(), attr));
    route_ = resolved;
    domain_ = Use{&domain};
    pd_number_ = domain.number();
    pd = &domain;
    handle = serial();
    return {};
  }

  const shm::Route& route() const { return route_; }
  std::uint32_t pd_number() const { return pd_number_; }

 private:
  Use<ProtectionDomain> domain_;
  std::uint32_t pd_number_ = 0;
  shm::Route route_;
};

}  // namespace verbena::device
