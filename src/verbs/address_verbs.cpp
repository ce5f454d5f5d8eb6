// Address handles.
#include "device/address_handle.hpp"
#include "device/grh.hpp"
#include "verbs/boundary.hpp"

namespace verbena::verbs {

VERBENA_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return pointer_or_null("ibv_create_ah", [&]() -> Result<device::AddressHandle*> {
    VERBENA_TRY_LET(domain, usable(static_cast<device::ProtectionDomain*>(pd), "pd"));
    VERBENA_TRY(check_given(attr, "attr"));
    return domain->owner().make<device::AddressHandle>(*domain, *attr);
  });
}

VERBENA_EXPORT int ibv_init_ah_from_wc(ibv_context* handle, std::uint8_t port, ibv_wc* wc, ibv_grh* grh,
                                       ibv_ah_attr* attr) {
  return zero_or_minus_one("ibv_init_ah_from_wc", [&]() -> Status {
    VERBENA_TRY_LET(context, usable_context(handle));
    VERBENA_TRY(check_given(wc, "wc"));
    VERBENA_TRY(check_given(attr, "ah_attr"));
    if (grh == nullptr && (wc->wc_flags & IBV_WC_GRH) == 0)
      report_crash("ibv_init_ah_from_wc", Error{0, "grh is null, and rdma-core reads it even without IBV_WC_GRH"});
    VERBENA_TRY_LET(found, device::address_of_sender(context->device().process().session(), port, *wc, grh));
    *attr = found;
    return {};
  });
}

VERBENA_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, std::uint8_t port) {
  ibv_ah_attr attr{};
  if (zero_or_errno("ibv_create_ah_from_wc",
                    [pd] { return usable(static_cast<device::ProtectionDomain*>(pd), "pd"); }) != 0)
    return nullptr;
  if (ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) != 0) return nullptr;
  return ibv_create_ah(pd, &attr);
}

VERBENA_EXPORT int ibv_destroy_ah(ibv_ah* ah) {
  return destroy("ibv_destroy_ah", static_cast<device::AddressHandle*>(ah));
}

}  // namespace verbena::verbs
