// Helpers that rdma-core exports for programs that talk to the kernel themselves.
#include <fcntl.h>
#include <infiniband/sa.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <bit>
#include <climits>
#include <cstdio>
#include <cstring>

#include "os/cancellation.hpp"
#include "verbs/boundary.hpp"

namespace verbena::verbs {
namespace {

// The two structures have the same field names and different types.
template <class To, class From>
void copy_path_record(To& to, const From& from) {
  std::memcpy(&to.dgid, &from.dgid, sizeof to.dgid);
  std::memcpy(&to.sgid, &from.sgid, sizeof to.sgid);
  to.dlid = from.dlid;
  to.slid = from.slid;
  to.raw_traffic = from.raw_traffic;
  to.flow_label = from.flow_label;
  to.reversible = from.reversible;
  to.mtu = from.mtu;
  to.pkey = from.pkey;
  to.hop_limit = from.hop_limit;
  to.traffic_class = from.traffic_class;
  to.numb_path = from.numb_path;
  to.sl = from.sl;
  to.mtu_selector = from.mtu_selector;
  to.rate_selector = from.rate_selector;
  to.rate = from.rate;
  to.packet_life_time_selector = from.packet_life_time_selector;
  to.packet_life_time = from.packet_life_time;
  to.preference = from.preference;
}

ibv_ah_attr from_kernel(const ib_uverbs_ah_attr& from) {
  const ib_uverbs_global_route& grh = from.grh;
  return {{std::bit_cast<ibv_gid>(grh.dgid), grh.flow_label, grh.sgid_index, grh.hop_limit, grh.traffic_class},
          from.dlid,
          from.sl,
          from.src_path_bits,
          from.static_rate,
          from.is_global,
          from.port_num};
}

}  // namespace

VERBENA_EXPORT void ibv_copy_path_rec_from_kern(ibv_sa_path_rec* to, ib_user_path_rec* from) {
  copy_path_record(*to, *from);
}

VERBENA_EXPORT void ibv_copy_path_rec_to_kern(ib_user_path_rec* to, ibv_sa_path_rec* from) {
  copy_path_record(*to, *from);
}

VERBENA_EXPORT void ibv_copy_ah_attr_from_kern(ibv_ah_attr* to, ib_uverbs_ah_attr* from) { *to = from_kernel(*from); }

VERBENA_EXPORT void ibv_copy_qp_attr_from_kern(ibv_qp_attr* to, ib_uverbs_qp_attr* from) {
  *to = {.qp_state = to->qp_state,  // The caller has chosen it.
         .cur_qp_state = static_cast<ibv_qp_state>(from->cur_qp_state),
         .path_mtu = static_cast<ibv_mtu>(from->path_mtu),
         .path_mig_state = static_cast<ibv_mig_state>(from->path_mig_state),
         .qkey = from->qkey,
         .rq_psn = from->rq_psn,
         .sq_psn = from->sq_psn,
         .dest_qp_num = from->dest_qp_num,
         .qp_access_flags = from->qp_access_flags,
         .cap = {from->max_send_wr, from->max_recv_wr, from->max_send_sge, from->max_recv_sge, from->max_inline_data},
         .ah_attr = from_kernel(from->ah_attr),
         .alt_ah_attr = from_kernel(from->alt_ah_attr),
         .pkey_index = from->pkey_index,
         .alt_pkey_index = from->alt_pkey_index,
         .en_sqd_async_notify = from->en_sqd_async_notify,
         .sq_draining = from->sq_draining,
         .max_rd_atomic = from->max_rd_atomic,
         .max_dest_rd_atomic = from->max_dest_rd_atomic,
         .min_rnr_timer = from->min_rnr_timer,
         .port_num = from->port_num,
         .timeout = from->timeout,
         .retry_cnt = from->retry_cnt,
         .rnr_retry = from->rnr_retry,
         .alt_port_num = from->alt_port_num,
         .alt_timeout = from->alt_timeout};
}

VERBENA_EXPORT const char* ibv_get_sysfs_path() { return "/sys"; }

// The length of the file's text without its last newline, or -1. Through libc, so that the sysfs view answers.
VERBENA_EXPORT int ibv_read_sysfs_file(const char* folder, const char* name, char* text, std::size_t size) {
  const os::NoCancellation no_cancellation;
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/%s", folder, name);
  const os::Fd file{open(path.data(), O_RDONLY | O_CLOEXEC)};
  ssize_t length = file ? read(file.get(), text, size) : -1;
  if (length > 0 && text[length - 1] == '\n') --length;
  if (length < 0 || static_cast<std::size_t>(length) >= size) return -1;
  text[length] = '\0';
  return static_cast<int>(length);
}

}  // namespace verbena::verbs
