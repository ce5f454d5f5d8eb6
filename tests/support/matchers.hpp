#pragma once

#include <gmock/gmock.h>
#include <infiniband/verbs.h>

#include <ostream>

#include "support/owned.hpp"

void PrintTo(const ibv_wc& completion, std::ostream* out);
void PrintTo(ibv_wc_status status, std::ostream* out);
void PrintTo(ibv_event_type event, std::ostream* out);
void PrintTo(ibv_qp_state state, std::ostream* out);

namespace verbena::test {

testing::Matcher<const ibv_wc&> Completes(std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS);
inline testing::Matcher<const ibv_wc&> Flushes(std::uint64_t id) { return Completes(id, IBV_WC_WR_FLUSH_ERR); }

// The errno of a creation that has just been refused. If it was not, destroys the object and gives 0.
template <class T>
int refusal(T* created) {
  const int error = errno;
  return Owned<T>{created} ? 0 : error;
}

}  // namespace verbena::test
