#include "device/address_handle.hpp"

#include "device/context.hpp"

namespace verbena::device {

AddressHandle::AddressHandle(Context& owner) : ibv_ah{owner.handle()}, Object(owner, ObjectKind::address_handle) {}

Status AddressHandle::open(ProtectionDomain& domain, const ibv_ah_attr& attr) {
  VERBENA_TRY_SET(route_, resolve_route(device().process().session(), attr));
  domain_.reset(&domain);
  pd_number_ = domain.number();
  pd = &domain;
  handle = serial();
  return {};
}

}  // namespace verbena::device
