// Groups of the CM's states, and their names in the specification.
#pragma once

#include "cm/types.hpp"

namespace verbena::cm {

// An MRA changes only how long an end waits, so each of these covers a state and the one that an MRA leads to.
constexpr bool awaits_rep(State state) { return state == State::req_sent || state == State::mra_req_received; }
constexpr bool owes_rep(State state) { return state == State::req_received || state == State::mra_req_sent; }
constexpr bool awaits_rtu(State state) { return state == State::rep_sent || state == State::mra_rep_received; }
constexpr bool owes_rtu(State state) { return state == State::rep_received || state == State::mra_rep_sent; }
constexpr bool awaits_apr(State state) { return state == State::lap_sent || state == State::mra_lap_received; }
constexpr bool owes_apr(State state) { return state == State::lap_received || state == State::mra_lap_sent; }

constexpr bool is_established(State state) {
  return state == State::established || awaits_apr(state) || owes_apr(state);
}

// Whether the peer's QP is known, and neither end has begun to disconnect.
constexpr bool has_live_peer(State state) {
  return owes_rep(state) || awaits_rtu(state) || owes_rtu(state) || is_established(state);
}

inline constexpr std::array kStateNames = {
    "IDLE",         "LISTEN",    "REQ_SENT",     "MRA_REQ_RCVD", "REQ_RCVD",      "MRA_REQ_SENT", "REP_SENT",
    "MRA_REP_RCVD", "REP_RCVD",  "MRA_REP_SENT", "ESTABLISHED",  "LAP_SENT",      "MRA_LAP_RCVD", "LAP_RCVD",
    "MRA_LAP_SENT", "DREQ_SENT", "DREQ_RCVD",    "TIMEWAIT",     "SIDR_REQ_SENT", "SIDR_REQ_RCVD"};
static_assert(kStateNames.size() == static_cast<std::size_t>(State::sidr_req_received) + 1);

constexpr const char* name_of(State state) { return kStateNames[static_cast<std::size_t>(state)]; }

inline Error refusal_in(State state, const char* action) {
  return Error{EINVAL, "an id in state {} cannot {}", name_of(state), action};
}

}  // namespace verbena::cm
