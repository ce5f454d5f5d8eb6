#include "report/names.hpp"

#include <array>
#include <bit>
#include <string_view>

namespace verbena {

const char* name_of(ibv_qp_state state) {
  constexpr std::array kNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return static_cast<unsigned>(state) < kNames.size() ? kNames[state] : "an unknown state";
}

const char* name_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return "RC";
    case IBV_QPT_UC: return "UC";
    case IBV_QPT_UD: return "UD";
    case IBV_QPT_XRC_SEND: return "XRC_SEND";
    case IBV_QPT_XRC_RECV: return "XRC_RECV";
    default: return "unsupported";
  }
}

const char* name_of_right(std::uint32_t right) {
  switch (right) {
    case IBV_ACCESS_LOCAL_WRITE: return "IBV_ACCESS_LOCAL_WRITE";
    case IBV_ACCESS_REMOTE_WRITE: return "IBV_ACCESS_REMOTE_WRITE";
    case IBV_ACCESS_REMOTE_READ: return "IBV_ACCESS_REMOTE_READ";
    default: return "IBV_ACCESS_REMOTE_ATOMIC";
  }
}

const char* name_of(ibv_wc_status status) {
  constexpr std::array kNames{
      "IBV_WC_SUCCESS",          "IBV_WC_LOC_LEN_ERR",       "IBV_WC_LOC_QP_OP_ERR",     "IBV_WC_LOC_EEC_OP_ERR",
      "IBV_WC_LOC_PROT_ERR",     "IBV_WC_WR_FLUSH_ERR",      "IBV_WC_MW_BIND_ERR",       "IBV_WC_BAD_RESP_ERR",
      "IBV_WC_LOC_ACCESS_ERR",   "IBV_WC_REM_INV_REQ_ERR",   "IBV_WC_REM_ACCESS_ERR",    "IBV_WC_REM_OP_ERR",
      "IBV_WC_RETRY_EXC_ERR",    "IBV_WC_RNR_RETRY_EXC_ERR", "IBV_WC_LOC_RDD_VIOL_ERR",  "IBV_WC_REM_INV_RD_REQ_ERR",
      "IBV_WC_REM_ABORT_ERR",    "IBV_WC_INV_EECN_ERR",      "IBV_WC_INV_EEC_STATE_ERR", "IBV_WC_FATAL_ERR",
      "IBV_WC_RESP_TIMEOUT_ERR", "IBV_WC_GENERAL_ERR"};
  return static_cast<unsigned>(status) < kNames.size() ? kNames[status] : "IBV_WC_UNKNOWN";
}

const char* short_name_of(ibv_wc_status status) { return name_of(status) + std::string_view{"IBV_WC_"}.size(); }

const char* name_of_qp_attribute(std::uint32_t mask) {
  constexpr std::array kNames{"IBV_QP_STATE",
                              "IBV_QP_CUR_STATE",
                              "IBV_QP_EN_SQD_ASYNC_NOTIFY",
                              "IBV_QP_ACCESS_FLAGS",
                              "IBV_QP_PKEY_INDEX",
                              "IBV_QP_PORT",
                              "IBV_QP_QKEY",
                              "IBV_QP_AV",
                              "IBV_QP_PATH_MTU",
                              "IBV_QP_TIMEOUT",
                              "IBV_QP_RETRY_CNT",
                              "IBV_QP_RNR_RETRY",
                              "IBV_QP_RQ_PSN",
                              "IBV_QP_MAX_QP_RD_ATOMIC",
                              "IBV_QP_ALT_PATH",
                              "IBV_QP_MIN_RNR_TIMER",
                              "IBV_QP_SQ_PSN",
                              "IBV_QP_MAX_DEST_RD_ATOMIC",
                              "IBV_QP_PATH_MIG_STATE",
                              "IBV_QP_CAP",
                              "IBV_QP_DEST_QPN"};
  const auto bit = static_cast<unsigned>(std::countr_zero(mask));
  return bit < kNames.size() ? kNames[bit] : "an unknown attribute";
}

}  // namespace verbena
