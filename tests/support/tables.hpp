#pragma once

#include <array>
#include <ostream>
#include <tuple>
#include <vector>

#include "device/atomic_write.hpp"
#include "support/end.hpp"

// The axes of the tables that tests are driven by.
namespace verbena::test {

struct Service {
  const char* name;
  Options options;

  ibv_qp_type type() const { return options.type; }
  bool is_datagram() const { return type() == IBV_QPT_UD; }
  bool is_xrc() const { return type() == IBV_QPT_XRC_SEND; }
  bool is_reliable() const { return type() == IBV_QPT_RC || is_xrc(); }
  bool has_srq() const { return options.srq || is_xrc(); }
  std::size_t header() const { return is_datagram() ? kGrhSize : 0; }  // What precedes a message in its receive.

  bool has(ibv_wr_opcode opcode) const {
    if (opcode == IBV_WR_ATOMIC_WRITE) return type() == IBV_QPT_RC && options.extended;
    if (opcode == IBV_WR_RDMA_READ || is_atomic(opcode)) return is_reliable();
    return is_send(opcode) || !is_datagram();
  }
};

inline constexpr Service kRc{"Rc", {}};
inline constexpr Service kUc{"Uc", {.type = IBV_QPT_UC}};
inline constexpr Service kUd{"Ud", {.type = IBV_QPT_UD}};
inline constexpr Service kXrc{"Xrc", {.type = IBV_QPT_XRC_SEND}};
inline constexpr Service kRcSrq{"RcSrq", {.srq = true}};
inline constexpr Service kUcSrq{"UcSrq", {.type = IBV_QPT_UC, .srq = true}};
inline constexpr Service kUdSrq{"UdSrq", {.type = IBV_QPT_UD, .srq = true}};
inline constexpr Service kRcEx{"RcEx", {.extended = true}};
inline constexpr Service kUcEx{"UcEx", {.type = IBV_QPT_UC, .extended = true}};
inline constexpr Service kUdEx{"UdEx", {.type = IBV_QPT_UD, .extended = true}};
inline constexpr Service kXrcEx{"XrcEx", {.type = IBV_QPT_XRC_SEND, .extended = true}};
inline constexpr std::array kServices{kRc, kUc, kUd, kXrc, kRcSrq, kUcSrq, kUdSrq, kRcEx, kUcEx, kUdEx, kXrcEx};

struct Operation {
  const char* name;
  ibv_wr_opcode opcode;
  ibv_wc_opcode completion;
  unsigned right;  // That it needs of the responder's region and QP.

  bool moves_one_word() const { return is_atomic(opcode) || opcode == IBV_WR_ATOMIC_WRITE; }
  bool writes_locally() const { return is_atomic(opcode) || opcode == IBV_WR_RDMA_READ; }
};

inline constexpr std::array kOperations{
    Operation{"Send", IBV_WR_SEND, IBV_WC_SEND, 0},
    Operation{"SendImm", IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, 0},
    Operation{"Write", IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
    Operation{"WriteImm", IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
    Operation{"Read", IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, IBV_ACCESS_REMOTE_READ},
    Operation{"CompareSwap", IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, IBV_ACCESS_REMOTE_ATOMIC},
    Operation{"FetchAdd", IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, IBV_ACCESS_REMOTE_ATOMIC},
    Operation{"AtomicWrite", IBV_WR_ATOMIC_WRITE, IBV_WC_ATOMIC_WRITE, IBV_ACCESS_REMOTE_WRITE},
};

// Turns a key into one that names nothing.
inline constexpr std::uint32_t kKeySpoiler = 0x5a5a'5a5a;

// A row of a table is anything with a name.
template <class Row>
  requires requires(Row row) { row.name; }
std::ostream& operator<<(std::ostream& out, const Row& row) {
  return out << row.name;
}

struct RowName {
  template <class Row>
  std::string operator()(const testing::TestParamInfo<Row>& info) const {
    return info.param.name;
  }
  template <class... Rows>
  std::string operator()(const testing::TestParamInfo<std::tuple<Rows...>>& info) const {
    return std::apply([](const auto&... rows) { return ((std::string{"_"} + rows.name) + ...).substr(1); }, info.param);
  }
};

using ServiceTest = testing::TestWithParam<Service>;

// Makes a request to a silent peer fail within milliseconds.
inline void make_impatient(End& end) {
  end.path.timeout = 8;
  end.path.retry_cnt = 1;
}

// The GRH area is undefined in part, so a test takes it as it finds it.
inline Patch grh_area(const Service& service, const End& receiver, std::size_t offset = 0) {
  return {offset, receiver.bytes(offset, service.header())};
}

}  // namespace verbena::test
