#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <memory>

#include "support/checks.hpp"

namespace verbena::test {

// Destroys a verbs object, and fails the test if the device refuses.
struct Destroy {
  void operator()(ibv_context* context) const { EXPECT_EQ(ibv_close_device(context), 0); }
  void operator()(ibv_pd* pd) const { EXPECT_EQ(ibv_dealloc_pd(pd), 0); }
  void operator()(ibv_td* td) const { EXPECT_EQ(ibv_dealloc_td(td), 0); }
  void operator()(ibv_mr* mr) const { EXPECT_EQ(ibv_dereg_mr(mr), 0); }
  void operator()(ibv_mw* mw) const { EXPECT_EQ(ibv_dealloc_mw(mw), 0); }
  void operator()(ibv_comp_channel* channel) const { EXPECT_EQ(ibv_destroy_comp_channel(channel), 0); }
  void operator()(ibv_cq* cq) const { EXPECT_EQ(ibv_destroy_cq(cq), 0); }
  void operator()(ibv_cq_ex* cq) const { (*this)(ibv_cq_ex_to_cq(cq)); }
  void operator()(ibv_qp* qp) const { EXPECT_EQ(ibv_destroy_qp(qp), 0); }
  void operator()(ibv_srq* srq) const { EXPECT_EQ(ibv_destroy_srq(srq), 0); }
  void operator()(ibv_ah* ah) const { EXPECT_EQ(ibv_destroy_ah(ah), 0); }
  void operator()(ibv_xrcd* xrcd) const { EXPECT_EQ(ibv_close_xrcd(xrcd), 0); }
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

// auto pd = own(ibv_alloc_pd(context));
template <class T>
Owned<T> own(T* object, std::source_location where = std::source_location::current()) {
  return Owned<T>{must(object, where)};
}

// The device that TEST_DEVICE names, or verbena0.
inline Owned<ibv_context> open_device() {
  const char* chosen = std::getenv("TEST_DEVICE");
  const std::string name = chosen != nullptr ? chosen : "verbena0";
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{must(ibv_get_device_list(nullptr)),
                                                                  ibv_free_device_list};
  for (ibv_device** device = list.get(); *device != nullptr; ++device) {
    if (ibv_get_device_name(*device) == name) return own(ibv_open_device(*device));
  }
  give_up("there is no device named " + name);
}

}  // namespace verbena::test
