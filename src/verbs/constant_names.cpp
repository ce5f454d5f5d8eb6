// The words and numbers behind the verbs' enumerations. Programs match these strings, so they are rdma-core's.
#include <array>

#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

struct Rate {
  ibv_rate code;
  int mbps;
  int multiple;  // Of 2.5 Gb/s, or -1.
};

constexpr std::array<Rate, 23> kRates{{
    {IBV_RATE_2_5_GBPS, 2500, 1},     {IBV_RATE_5_GBPS, 5000, 2},         {IBV_RATE_10_GBPS, 10000, 4},
    {IBV_RATE_14_GBPS, 14062, -1},    {IBV_RATE_20_GBPS, 20000, 8},       {IBV_RATE_25_GBPS, 25781, -1},
    {IBV_RATE_28_GBPS, 28125, 11},    {IBV_RATE_30_GBPS, 30000, 12},      {IBV_RATE_40_GBPS, 40000, 16},
    {IBV_RATE_50_GBPS, 53125, 20},    {IBV_RATE_56_GBPS, 56250, -1},      {IBV_RATE_60_GBPS, 60000, 24},
    {IBV_RATE_80_GBPS, 80000, 32},    {IBV_RATE_100_GBPS, 103125, -1},    {IBV_RATE_112_GBPS, 112500, -1},
    {IBV_RATE_120_GBPS, 120000, 48},  {IBV_RATE_168_GBPS, 168750, -1},    {IBV_RATE_200_GBPS, 206250, -1},
    {IBV_RATE_300_GBPS, 309375, -1},  {IBV_RATE_400_GBPS, 425000, 160},   {IBV_RATE_600_GBPS, 637500, 240},
    {IBV_RATE_800_GBPS, 850000, 320}, {IBV_RATE_1200_GBPS, 1275000, 480},
}};

int find_rate(auto matches, auto answer, int otherwise) {
  for (const Rate& rate : kRates) {
    if (matches(rate)) return rate.*answer;
  }
  return otherwise;
}

}  // namespace

VERBENA_EXPORT const char* ibv_node_type_str(ibv_node_type type) {
  static constexpr std::array<const char*, 8> kNames{"unknown",           "InfiniBand channel adapter",
                                                     "InfiniBand switch", "InfiniBand router",
                                                     "iWARP NIC",         "usNIC",
                                                     "usNIC UDP",         "unspecified"};
  return look_up(kNames, type);
}

VERBENA_EXPORT const char* ibv_port_state_str(ibv_port_state state) {
  static constexpr std::array<const char*, 6> kNames{"no state change (NOP)", "down", "init", "armed", "active",
                                                     "active defer"};
  return look_up(kNames, state);
}

VERBENA_EXPORT const char* ibv_event_type_str(ibv_event_type type) {
  static constexpr std::array<const char*, 21> kNames{"CQ error",
                                                      "local work queue catastrophic error",
                                                      "invalid request local work queue error",
                                                      "local access violation work queue error",
                                                      "communication established",
                                                      "send queue drained",
                                                      "path migrated",
                                                      "path migration request error",
                                                      "local catastrophic error",
                                                      "port active",
                                                      "port error",
                                                      "LID change",
                                                      "P_Key change",
                                                      "SM change",
                                                      "SRQ catastrophic error",
                                                      "SRQ limit reached",
                                                      "last WQE reached",
                                                      "client reregistration",
                                                      "GID table change",
                                                      "WQ fatal",
                                                      "Device link speed change"};
  return look_up(kNames, type);
}

VERBENA_EXPORT const char* ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::array<const char*, 24> kNames{"success",
                                                      "local length error",
                                                      "local QP operation error",
                                                      "local EE context operation error",
                                                      "local protection error",
                                                      "Work Request Flushed Error",
                                                      "memory management operation error",
                                                      "bad response error",
                                                      "local access error",
                                                      "remote invalid request error",
                                                      "remote access error",
                                                      "remote operation error",
                                                      "transport retry counter exceeded",
                                                      "RNR retry counter exceeded",
                                                      "local RDD violation error",
                                                      "remote invalid RD request",
                                                      "aborted error",
                                                      "invalid EE context number",
                                                      "invalid EE context state",
                                                      "fatal error",
                                                      "response timeout error",
                                                      "general error",
                                                      "TM error",
                                                      "TM software rendezvous"};
  return look_up(kNames, status);
}

VERBENA_EXPORT int ibv_rate_to_mult(ibv_rate code) {
  return find_rate([&](const Rate& rate) { return rate.code == number_in(code); }, &Rate::multiple, -1);
}

VERBENA_EXPORT int ibv_rate_to_mbps(ibv_rate code) {
  return find_rate([&](const Rate& rate) { return rate.code == number_in(code); }, &Rate::mbps, -1);
}

VERBENA_EXPORT ibv_rate mult_to_ibv_rate(int multiple) {
  const auto matches = [&](const Rate& rate) { return multiple > 0 && rate.multiple == multiple; };
  return static_cast<ibv_rate>(find_rate(matches, &Rate::code, IBV_RATE_MAX));
}

VERBENA_EXPORT ibv_rate mbps_to_ibv_rate(int mbps) {
  return static_cast<ibv_rate>(
      find_rate([&](const Rate& rate) { return rate.mbps == mbps; }, &Rate::code, IBV_RATE_MAX));
}

}  // namespace verbena::verbs
