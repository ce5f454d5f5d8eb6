// ibv_modify_qp and ibv_query_qp.
#include "device/connection_rules.hpp"
#include "device/context.hpp"
#include "device/qp_transitions.hpp"
#include "device/queue_pair.hpp"

namespace verbena::device {

Status QueuePair::modify(const ibv_qp_attr& attr, std::uint32_t mask) {
  const std::scoped_lock modifying{modify_mutex_};
  VERBENA_TRY(owner().check_present());
  std::unique_lock no_packets = settle_wire();
  const ibv_qp_state from = state();
  const bool names_state = (mask & IBV_QP_STATE) != 0;
  if (const auto asked = number_in(attr.qp_state); names_state && asked > IBV_QPS_ERR) {
    return Error{EINVAL, "there is no QP state {}", asked};
  }
  const ibv_qp_state to = names_state ? attr.qp_state : from;
  VERBENA_TRY_LET(applicable, check_transition(type(), from, to, attr, mask, device().limits()));
  if (to != IBV_QPS_ERR || from != IBV_QPS_ERR) flushes_are_news_.store(to != IBV_QPS_ERR);
  if (to == IBV_QPS_RESET) {
    reset(true);
  } else if (to == IBV_QPS_ERR) {
    update_status(record_->status, [](shm::QueueStatus& status) { status.state = IBV_QPS_ERR; });
  } else {
    VERBENA_TRY(change(from, to, attr, applicable));
  }
  if (names_state) qp_base.state = to;
  if (watcher() != nullptr) warn_of_what_adapters_refuse(to, attr, applicable);
  attend();
  device().wake(record_->waiter);
  return {};
}

void QueuePair::warn_of_what_adapters_refuse(ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask) const {
  if ((mask & IBV_QP_ALT_PATH) != 0 && device().link_layer() == config::LinkLayer::ethernet)
    warn_of_adapters("loading an alternate path",
                     Error{0, "Linux allows one only on InfiniBand, and gives EINVAL on RoCE"});
  if ((mask & IBV_QP_QKEY) != 0 && is_controlled_qkey(attr.qkey)) {
    warn_of_adapters(
        "setting a controlled Q_Key",
        Error{0, "Q_Key {x} has its top bit set, for which Linux gives EPERM without CAP_NET_RAW", attr.qkey});
  }
  if (to == IBV_QPS_SQD) warn_of_adapters("moving a QP to SQD", Error{0, "a ConnectX gives EINVAL"});
}

Status QueuePair::change(ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask) {
  const auto has = [mask](std::uint32_t attribute) { return (mask & attribute) != 0; };
  Result<shm::Route> primary = has(IBV_QP_AV) ? resolve_path(device().session(), attr.ah_attr) : shm::Route{};
  Result<shm::Route> alternate =
      has(IBV_QP_ALT_PATH) ? resolve_path(device().session(), attr.alt_ah_attr) : shm::Route{};
  VERBENA_TRY(primary);
  VERBENA_TRY(alternate);

  std::unique_lock sending{send_lock_};
  if (from == IBV_QPS_SQD && to == IBV_QPS_SQD && is_draining_) {
    return Error{EINVAL, "QP {x} is still draining, so its attributes cannot change", number()};
  }
  const bool arms = has(IBV_QP_PATH_MIG_STATE) && attr.path_mig_state != IBV_MIG_MIGRATED;
  const bool migrates = has(IBV_QP_PATH_MIG_STATE) && !arms && record_->has_alternate_path.load();
  if (migrates && migration_state() != IBV_MIG_ARMED) {
    return Error{EINVAL, "QP {x} cannot migrate: its peer has not loaded an alternate path", number()};
  }
  if (arms && !has(IBV_QP_ALT_PATH) && record_->paths[1 - record_->primary_path()].as_given.port_num == 0) {
    return Error{EINVAL, "QP {x} has no alternate path to arm", number()};
  }
  if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
    if (send_cq_) link_ = device().transport().make_link(requester_, *primary, attr.dest_qp_num);
    record_->uses_wire.store(device().transport().uses_wire(type(), *primary));
  }
  sending.unlock();

  update_status(record_->status, [](shm::QueueStatus& status) { status.flags |= shm::QueueStatus::kChanging; });
  if (from >= IBV_QPS_RTR) wait_for_peers();

  sending.lock();
  copy_attributes(attr, mask, record_->attr);
  if (!device().limits().has_atomics()) record_->attr.qp_access_flags &= ~unsigned{IBV_ACCESS_REMOTE_ATOMIC};
  shm::Path& path = record_->paths[record_->primary_path()];
  if (has(IBV_QP_AV)) path = {*primary, attr.ah_attr, path.timeout};
  if (has(IBV_QP_TIMEOUT)) path.timeout = attr.timeout;
  if (has(IBV_QP_ALT_PATH)) {
    const std::uint32_t place = 1 - record_->primary_path();
    record_->paths[place] = {*alternate, attr.alt_ah_attr, attr.alt_timeout};
    record_->severed.fetch_and(~(1U << place));
  }
  if (has(IBV_QP_RQ_PSN)) record_->expected_psn.store(attr.rq_psn & kMask24);
  if (has(IBV_QP_SQ_PSN)) requester_.next_psn = attr.sq_psn & kMask24;
  if (link_ && from == IBV_QPS_INIT) link_->connect();
  if (link_) link_->on_modified();
  if (arms) record_->has_alternate_path.store(true);
  if (migrates) home_->migrate_qp(index(), record_->migrations.load());
  if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
    is_draining_ = true;
    if (!has(IBV_QP_EN_SQD_ASYNC_NOTIFY)) record_->attr.en_sqd_async_notify = 0;
  }
  if (to == IBV_QPS_RTS) is_draining_ = false;
  update_status(record_->status, [&](shm::QueueStatus& status) {
    if (status.state == from) status.state = to;  // Unless it has failed meanwhile.
    status.flags &= ~shm::QueueStatus::kChanging;
  });
  return {};
}

// So that an acknowledgement which has come is seen, and one that is owed goes, before the QP changes.
std::unique_lock<std::mutex> QueuePair::settle_wire() {
  return record_->uses_wire.load() ? device().transport().settle() : std::unique_lock<std::mutex>{};
}

void QueuePair::wait_for_peers() {
  wait_for_visits(home_->tables(), VisitFilter::to_queue(shm::QueueId::of_qp(index())));
}

void QueuePair::reset(bool exists) {
  const bool had_failed = state() == IBV_QPS_ERR;
  update_status(record_->status, [exists](shm::QueueStatus& status) {
    status = {.flags = exists ? shm::QueueStatus::kExists : std::uint8_t{0}, .epoch = status.epoch + 1};
  });
  wait_for_peers();

  const std::scoped_lock sending{send_lock_};
  stop_waiting();
  link_.reset();
  if (srq_) {
    const std::scoped_lock completing{recv_cq_->lock()};
    recv_cq_->drain();
    flush_unfinished_srq_request();
  }
  const std::scoped_lock receiving{receive_lock_};
  const auto is_mine = [this](const Completion& entry) { return entry.wc.qp_num == number(); };
  if (recv_cq_) recv_cq_->settle();
  if (send_cq_ && send_queue_.may_have_completions()) send_cq_->purge(is_mine);
  if (srq_ || (receive_queue_ && receive_queue_->has_completions())) recv_cq_->purge(is_mine);
  if (watcher() != nullptr) watcher()->on_reset(*this, had_failed);
  send_queue_.clear();
  if (receive_queue_ && exists) receive_queue_->clear();
  record_->clear_connection();
  requester_.next_psn = requester_.reads_in_flight = 0;
  is_draining_ = has_flushed_srq_ = has_seen_first_packet_ = has_refused_datagram_ = false;
}

ibv_mig_state QueuePair::migration_state() {
  if (!record_->has_alternate_path.load()) return IBV_MIG_MIGRATED;
  const bool is_armed = record_->peer_has_alternate_path.load() || (link_ && link_->peer_can_migrate());
  return is_armed ? IBV_MIG_ARMED : IBV_MIG_REARM;
}

void QueuePair::query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr) {
  settle_wire();
  if (recv_cq_ && type() == IBV_QPT_UD) recv_cq_->settle();  // A datagram that has arrived may fail the QP.
  const std::scoped_lock modifying{modify_mutex_};
  attend();
  const std::scoped_lock sending{send_lock_};
  attr = record_->attr;
  attr.qp_state = attr.cur_qp_state = state();
  attr.cap = cap_;
  attr.sq_psn = requester_.next_psn;
  attr.rq_psn = record_->expected_psn.load();
  attr.sq_draining = is_draining_ ? 1 : 0;
  attr.path_mig_state = migration_state();
  if (type() == IBV_QPT_UD) attr.path_mtu = mtu_code(device().port_mtu());
  const shm::Path &path = record_->path(), &alternate = record_->paths[1 - record_->primary_path()];
  attr.ah_attr = path.as_given;
  attr.ah_attr.grh.hop_limit = path.route.hop_limit;
  attr.timeout = path.timeout;
  attr.alt_ah_attr = alternate.as_given;
  attr.alt_ah_attr.grh.hop_limit = alternate.route.hop_limit;
  attr.alt_port_num = alternate.as_given.port_num;
  attr.alt_timeout = alternate.timeout;
  init_attr = {qp_base.qp_context, qp_base.send_cq, qp_base.recv_cq, qp_base.srq, cap_, type(), signals_all_ ? 1 : 0};
}

}  // namespace verbena::device
