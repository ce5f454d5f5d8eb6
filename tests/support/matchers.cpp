#include "support/matchers.hpp"

#include <array>

void PrintTo(const ibv_wc& completion, std::ostream* out) {
  *out << "wr_id " << completion.wr_id << ": " << ibv_wc_status_str(completion.status);
}

void PrintTo(ibv_wc_status status, std::ostream* out) { *out << ibv_wc_status_str(status); }

void PrintTo(ibv_event_type event, std::ostream* out) { *out << ibv_event_type_str(event); }

void PrintTo(ibv_qp_state state, std::ostream* out) {
  *out << std::array{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR", "UNKNOWN"}.at(state);
}

namespace verbena::test {

testing::Matcher<const ibv_wc&> Completes(std::uint64_t id, ibv_wc_status status) {
  return testing::AllOf(testing::Field("wr_id", &ibv_wc::wr_id, id), testing::Field("status", &ibv_wc::status, status));
}

}  // namespace verbena::test
