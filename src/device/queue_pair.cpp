#include "device/queue_pair.hpp"

#include "device/connection_rules.hpp"
#include "device/context.hpp"
#include "device/hazard_guard.hpp"
#include "device/qp_rules.hpp"
#include "report/names.hpp"

namespace verbena::device {

QueuePair::QueuePair(Context& owner)
    : ExtendedQp{}, Object(owner, ObjectKind::queue_pair), sender_(device().send_engines(), *this, watcher()) {
  qp_base.context = owner.handle();
  qp_base.handle = serial();
}

Status QueuePair::open(ibv_qp_init_attr_ex& attr) {
  VERBENA_TRY(check_supported(attr, device().limits()));
  qp_base.qp_type = attr.qp_type;
  qp_base.qp_context = attr.qp_context;
  sender_.context().blocks_own_multicast = create_flags_of(attr) != 0;
  VERBENA_TRY(take_resources(attr));
  VERBENA_TRY(make_queues(attr));

  const std::scoped_lock registries{device().queues().mutex()};
  const auto reserve = [this](std::size_t xrc_targets_to_collect) {
    device().xrc_targets().collect(xrc_targets_to_collect);
    return device().queues().qps().reserve(device().process().view().qps(),
                                           {ENOMEM, "the process already has max_qp = {} QPs", shm::kMaxQp});
  };
  auto reserved = reserve(4);
  if (!reserved) reserved = reserve(shm::kMaxQp);
  VERBENA_TRY(reserved);
  home_ = device().process().shared_view();
  sender_.context().number = qp_base.qp_num = device().process().number_of(*reserved);
  set_known_as(number());
  record_ = &device().process().view().qps()[index()];
  sender_.set_record(*record_);
  fill_record();
  device().queues().qps().insert(index(), *this);
  if (type() == IBV_QPT_XRC_RECV) {
    device().xrc_targets().note_created(index());
    device().xrc_targets().hold(*record_);
  }
  update_status(record_->status, [this](shm::StateWord& status) {
    status = {.flags = shm::StateWord::kExists, .epoch = device().queues().epoch_for_new_qp()};
  });
  return {};
}

Status QueuePair::take_resources(const ibv_qp_init_attr_ex& attr) {
  const auto given = [&](std::uint32_t field, auto* handle) {
    return (attr.comp_mask & field) != 0 ? handle : nullptr;
  };
  if (type() == IBV_QPT_XRC_RECV)
    return take(xrc_domain_, owner(), static_cast<XrcDomain*>(given(IBV_QP_INIT_ATTR_XRCD, attr.xrcd)), "xrcd");
  VERBENA_TRY(take(pd_, owner(), static_cast<ProtectionDomain*>(given(IBV_QP_INIT_ATTR_PD, attr.pd)), "pd"));
  VERBENA_TRY(take(send_cq_, owner(), CompletionQueue::of(attr.send_cq), "send_cq"));
  qp_base.pd = attr.pd;
  qp_base.send_cq = attr.send_cq;
  if (type() == IBV_QPT_XRC_SEND) return {};

  VERBENA_TRY(take(recv_cq_, owner(), CompletionQueue::of(attr.recv_cq), "recv_cq"));
  if (attr.srq != nullptr) VERBENA_TRY(take(srq_, owner(), static_cast<SharedReceiveQueue*>(attr.srq), "srq"));
  if (srq_ && srq_->is_xrc()) return Error{EINVAL, "an XRC SRQ cannot serve a QP of type {}", name_of(type())};
  qp_base.recv_cq = attr.recv_cq;
  qp_base.srq = attr.srq;
  return {};
}

Status QueuePair::make_queues(ibv_qp_init_attr_ex& attr) {
  const bool has_receive_queue = recv_cq_ && !srq_;
  if (send_cq_) {
    cap_ = attr.cap;
    cap_.max_inline_data =
        std::max(cap_.max_inline_data, std::min<std::uint32_t>(kMinInlineData, device().limits().max_inline_data));
    if (!has_receive_queue) cap_.max_recv_wr = cap_.max_recv_sge = 0;
    VERBENA_TRY(check_capacities(cap_, device().limits()));
    signals_all_ = attr.sq_sig_all != 0;
    VERBENA_TRY(sender_.open(*pd_, *send_cq_, type(), cap_, signals_all_));
  }
  if (has_receive_queue) {
    VERBENA_TRY_SET(receive_queue_, ReceiveQueue::create(*pd_, cap_.max_recv_wr, cap_.max_recv_sge));
  }
  attr.cap = cap_;
  return {};
}

void QueuePair::fill_record() {
  record_->type = type();
  record_->is_watched = watcher() != nullptr;
  record_->serial = serial();
  record_->pd = pd_ ? pd_->number() : 0;
  record_->recv_cq = recv_cq_ ? recv_cq_->index() : 0;
  record_->srq = srq_ ? srq_->index() : shm::QpRecord::kNoSrq;
  record_->xrc_domain = xrc_domain_ ? xrc_domain_->id() : 0;
  record_->receive_ring = receive_queue_ ? receive_queue_->place() : shm::RingPlace{};
  record_->cap = cap_;
  record_->adapter = owner().adapter();
  record_->paths_down.store(device().port().outages().is_down(owner().adapter()) ? shm::QpRecord::kPortIsDown : 0);
  record_->clear_connection();
  sender_.context().scope = {&device().process().view().keys(), record_->pd, serial()};
}

Status QueuePair::open(const ibv_qp_open_attr& attr) {
  constexpr std::uint32_t kRequired = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  if ((attr.comp_mask & ~std::uint32_t{IBV_QP_OPEN_ATTR_CONTEXT}) != kRequired || attr.qp_type != IBV_QPT_XRC_RECV) {
    return Error{EINVAL, "only an XRC_RECV QP can be opened, by its number and its XRC domain"};
  }
  VERBENA_TRY(take(xrc_domain_, owner(), static_cast<XrcDomain*>(attr.xrcd), "xrcd"));
  const Error not_found{EINVAL, "the XRC domain has no target QP {x}", attr.qp_num};
  auto home = device().local().view_of(shm::slot_of_number(attr.qp_num));
  if (!home) return home.error().code() == ESRCH ? not_found : home.error();
  home_ = std::move(*home);
  sender_.context().number = qp_base.qp_num = attr.qp_num & kMask24;
  set_known_as(number());
  VERBENA_TRY_SET(record_, home_->qps().map(index()));
  sender_.set_record(*record_);
  qp_base.qp_type = IBV_QPT_XRC_RECV;
  qp_base.qp_context = attr.qp_context;

  const std::scoped_lock registries{device().queues().mutex()};
  if (!record_->status.load().exists() || record_->xrc_domain != xrc_domain_->id()) return not_found;
  device().xrc_targets().hold(*record_);
  qp_base.state = IBV_QPS_UNKNOWN;  // Until it is queried.
  return {};
}

Status QueuePair::check_unused() const {
  if (const auto group = type() == IBV_QPT_UD ? device().multicast_groups().group_of(number()) : std::nullopt) {
    return Error{EBUSY, "QP {x} is still attached to multicast group {}; detach it first", number(), *group};
  }
  return {};
}

void QueuePair::shut_down() {
  if (type() == IBV_QPT_UD) device().multicast_groups().detach_from_all(number());
  flush_wire();
  if (type() != IBV_QPT_XRC_RECV) reset(false);
  device().progress().wake(record_->waiter);
  const std::scoped_lock registries{device().queues().mutex()};
  if (device().queues().qps().find(index()) == this) device().queues().qps().erase(index());
  if (type() == IBV_QPT_XRC_RECV) {
    device().xrc_targets().let_go(*record_, number());
  } else {
    record_->counters.move_to(device().process().tables().of_destroyed_qps);
    device().queues().release_qp(index());
  }
  owner().events().discard(events_);
}

Status QueuePair::post_receive(ibv_recv_wr*& wr) {
  if (!receive_queue_) [[unlikely]] {
    return Error{EINVAL, "QP {x} has no receive queue of its own; post to the SRQ", number()};
  }
  std::unique_lock locked{receive_lock_};
  const ibv_qp_state now = state();
  if (now == IBV_QPS_RESET) [[unlikely]]
    return Error{EINVAL, "QP {x} is in RESET; move it to INIT first", number()};
  const Status posted = [&]() -> Status {
    for (; wr != nullptr; wr = wr->next) VERBENA_TRY(receive_queue_->post(*wr, watcher()));
    return {};
  }();
  locked.unlock();
  device().progress().wake(record_->waiter);
  if (now == IBV_QPS_ERR) [[unlikely]] {
    const std::scoped_lock sending{sender_.lock()};
    sender_.advance();
  }
  if (!posted) return posted.error();
  return {};
}

bool QueuePair::is_used_by_peer() const {
  return has_hazard(device().process(), HazardFilter::to_queue(shm::QueueId::of_qp(index())));
}

// False while a peer that began before the QP failed may still complete a receive.
bool QueuePair::flush_receives(std::uint32_t& flushed) {
  if (!recv_cq_) return true;
  if (is_used_by_peer()) return false;
  {
    const std::scoped_lock receiving{receive_lock_};
    const std::scoped_lock completing{recv_cq_->lock()};
    recv_cq_->drain();
    if (receive_queue_) {
      while (const shm::ReceiveRequest* request = receive_queue_->take()) {
        push_flushed_receive(*recv_cq_, *receive_queue_, 0, *request, number());
        ++flushed;
      }
    } else {
      flush_unfinished_srq_request();
    }
  }
  if (srq_ && !std::exchange(has_flushed_srq_, true)) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  return true;
}

void QueuePair::flush_unfinished_srq_request() {
  const std::uint32_t unfinished = record_->unfinished_srq_request.exchange(0);
  if (unfinished != 0) srq_->flush_claim(*recv_cq_, unfinished - 1, number());
}

void QueuePair::refuse_datagrams() {
  has_refused_datagram_ = true;
  home_->fail_qp(index(), record_->status.load().epoch, 0);
}

void QueuePair::raise(ibv_event_type event) {
  owner().events().raise({.element = {.qp = &qp_base}, .event_type = event}, &events_);
}

void QueuePair::announce_notices() {
  const std::uint32_t notices = record_->notices.exchange(0);
  if ((notices & shm::kNoticeFirstPacket) != 0 && !std::exchange(has_seen_first_packet_, true))
    raise(IBV_EVENT_COMM_EST);
  if ((notices & shm::kNoticeRkeyToCheck) != 0) {
    const std::uint32_t rkey = record_->rkey_to_check.load();
    const std::uint64_t address = record_->address_to_check.load();
    record_->rkey_answer.store(
        {rkey, watcher()->check_remote_use(rkey, {address, address + record_->length_to_check.load()})});
  }
  if ((notices & shm::kNoticeMigrate) != 0) raise(IBV_EVENT_PATH_MIG);
  if ((notices & shm::kNoticeFatal) != 0) raise(IBV_EVENT_QP_FATAL);
  if ((notices & (shm::kNoticeAccessError | shm::kNoticeRequestError)) == 0) return;
  const bool is_access = (notices & shm::kNoticeAccessError) != 0;
  if (!record_->uses_wire.load()) {  // Over RoCEv2 the responder has already reported why.
    report("request-refused",
           Error{0, "QP {x} failed with {}", number(), is_access ? "IBV_EVENT_QP_ACCESS_ERR" : "IBV_EVENT_QP_REQ_ERR"},
           Error{0, "it refused a request from QP {x}, whose process has printed why", record_->attr.dest_qp_num});
  }
  raise(is_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

void QueuePair::serve_requests() {
  const std::scoped_lock sending{sender_.lock()};
  if (record_->notices.load() != 0) announce_notices();
  sender_.advance();
}

std::optional<Backlog::LongWait> QueuePair::retry(bool may_park) {
  const std::scoped_lock sending{sender_.lock()};
  if (record_->notices.load() != 0) announce_notices();
  return sender_.retry(may_park);
}

void QueuePair::on_cq_error(const CompletionQueue& cq) {
  const shm::StateWord status = record_->status.load();
  if ((send_cq_.get() == &cq || recv_cq_.get() == &cq) && status.state != IBV_QPS_RESET) {
    home_->fail_qp(index(), status.epoch, shm::kNoticeFatal);
  }
}

void QueuePair::on_outages(shm::Outages outages) {
  const std::uint32_t adapter = owner().adapter();
  outages.is_down(adapter) ? record_->paths_down.fetch_or(shm::QpRecord::kPortIsDown)
                           : record_->paths_down.fetch_and(static_cast<std::uint8_t>(~shm::QpRecord::kPortIsDown));
  on_addresses_changed();
  if (outages.is_removed(adapter)) home_->fail_qp(index(), record_->status.load().epoch, 0);
}

void QueuePair::on_addresses_changed() {
  update_status(record_->status, [](shm::StateWord&) {});  // A new version makes links check their routes.
}

bool QueuePair::on_halt() {
  const ibv_qp_state now = state();
  if (now == IBV_QPS_SQD && std::exchange(is_draining_, false) && record_->attr.en_sqd_async_notify != 0) {
    raise(IBV_EVENT_SQ_DRAINED);
  }
  if (now != IBV_QPS_SQE && now != IBV_QPS_ERR) return true;
  if (record_->notices.load() != 0) announce_notices();  // The event comes before the flushed completions.
  is_draining_ = false;
  if (sender_.link() != nullptr && sender_.link()->lends_buffers() && is_used_by_peer()) return false;
  std::uint32_t flushed = sender_.flush();
  const bool is_finished = now == IBV_QPS_SQE || flush_receives(flushed);
  if (flushed != 0 && reports_flushes_.exchange(false)) {
    report("flushed", Error{0, "QP {x} flushed {} request(s) with IBV_WC_WR_FLUSH_ERR", number(), flushed},
           Error{0, "an earlier error has put it in {}, where all that is posted is flushed; mend that error",
                 name_of(now)});
  }
  if (is_finished) reports_flushes_.store(false);
  return is_finished;
}

Status QueuePair::modify(const ibv_qp_attr& attr, std::uint32_t mask) {
  const std::scoped_lock modifying{modify_mutex_};
  VERBENA_TRY(owner().check_present());
  std::unique_lock no_packets = flush_wire();
  const ibv_qp_state from = state();
  const bool names_state = (mask & IBV_QP_STATE) != 0;
  if (const auto asked = number_in(attr.qp_state); names_state && asked > IBV_QPS_ERR) {
    return Error{EINVAL, "there is no QP state {}", asked};
  }
  const ibv_qp_state to = names_state ? attr.qp_state : from;
  VERBENA_TRY_LET(applicable, check_transition(type(), from, to, attr, mask, device().limits()));
  if (to != IBV_QPS_ERR || from != IBV_QPS_ERR) reports_flushes_.store(to != IBV_QPS_ERR);
  if (to == IBV_QPS_RESET) {
    reset(true);
  } else if (to == IBV_QPS_ERR) {
    update_status(record_->status, [](shm::StateWord& status) { status.state = IBV_QPS_ERR; });
  } else {
    VERBENA_TRY(change(from, to, attr, applicable));
  }
  if (names_state) qp_base.state = to;
  if (watcher() != nullptr) warn_of_what_adapters_refuse(to, attr, applicable);
  serve_requests();
  device().progress().wake(record_->waiter);
  return {};
}

void QueuePair::warn_of_what_adapters_refuse(ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask) const {
  if ((mask & IBV_QP_ALT_PATH) != 0 && device().port().link_layer() == config::LinkLayer::ethernet)
    warn_of_adapters("alternate-path", "loading an alternate path",
                     Error{0, "Linux allows one only on InfiniBand, and gives EINVAL on RoCE"});
  if ((mask & IBV_QP_QKEY) != 0 && is_controlled_qkey(attr.qkey)) {
    warn_of_adapters(
        "controlled-qkey", "setting a controlled Q_Key",
        Error{0, "Q_Key {x} has its top bit set, for which Linux gives EPERM without CAP_NET_RAW", attr.qkey});
  }
  if (to == IBV_QPS_SQD) warn_of_adapters("sqd", "moving a QP to SQD", Error{0, "a ConnectX gives EINVAL"});
}

Status QueuePair::change(ibv_qp_state from, ibv_qp_state to, const ibv_qp_attr& attr, std::uint32_t mask) {
  const auto has = [mask](std::uint32_t attribute) { return (mask & attribute) != 0; };
  Result<shm::Route> primary = has(IBV_QP_AV) ? resolve_path(device().process().session(), attr.ah_attr) : shm::Route{};
  Result<shm::Route> alternate =
      has(IBV_QP_ALT_PATH) ? resolve_path(device().process().session(), attr.alt_ah_attr) : shm::Route{};
  VERBENA_TRY(primary);
  VERBENA_TRY(alternate);

  std::unique_lock sending{sender_.lock()};
  if (from == IBV_QPS_SQD && to == IBV_QPS_SQD && is_draining_) {
    return Error{EINVAL, "QP {x} is still draining, so its attributes cannot change", number()};
  }
  const bool arms = has(IBV_QP_PATH_MIG_STATE) && attr.path_mig_state != IBV_MIG_MIGRATED;
  const bool migrates = has(IBV_QP_PATH_MIG_STATE) && !arms && record_->has_alternate_path.load();
  if (migrates && sender_.migration_state() != IBV_MIG_ARMED) {
    return Error{EINVAL, "QP {x} cannot migrate: its peer has not loaded an alternate path", number()};
  }
  if (arms && !has(IBV_QP_ALT_PATH) && record_->paths[1 - record_->primary_path()].as_given.port_num == 0) {
    return Error{EINVAL, "QP {x} has no alternate path to arm", number()};
  }
  if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) choose_transport(*primary, attr.dest_qp_num);
  sending.unlock();

  update_status(record_->status, [](shm::StateWord& status) { status.flags |= shm::StateWord::kChanging; });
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
    record_->paths_down.fetch_and(~(1U << place));
  }
  if (has(IBV_QP_RQ_PSN)) record_->expected_psn.store(attr.rq_psn & kMask24);
  if (has(IBV_QP_SQ_PSN)) sender_.context().next_psn = attr.sq_psn & kMask24;
  if (Link* link = sender_.link()) {
    if (from == IBV_QPS_INIT) link->connect();
    link->on_modified();
  }
  if (arms) record_->has_alternate_path.store(true);
  if (migrates) home_->migrate_qp(index(), record_->migrations.load());
  if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
    is_draining_ = true;
    if (!has(IBV_QP_EN_SQD_ASYNC_NOTIFY)) record_->attr.en_sqd_async_notify = 0;
  }
  if (to == IBV_QPS_RTS) is_draining_ = false;
  update_status(record_->status, [&](shm::StateWord& status) {
    if (status.state == from) status.state = to;  // Unless it has failed meanwhile.
    status.flags &= ~shm::StateWord::kChanging;
  });
  return {};
}

void QueuePair::choose_transport(const shm::Route& route, std::uint32_t dest_qp) {
  WireTransport* wire = device().wire();
  const bool is_datagram = type() == IBV_QPT_UD;  // Its transport depends on the destination, so it gets both.
  const bool uses_wire = wire != nullptr && (is_datagram || wire->carries(route));
  if (send_cq_) {
    std::unique_ptr<Link> link = !uses_wire || is_datagram ? device().local().make_link(sender_.context()) : nullptr;
    sender_.set_link(uses_wire ? wire->make_link(sender_.context(), route, dest_qp, std::move(link)) : std::move(link));
  }
  record_->uses_wire.store(uses_wire);
}

// Before the QP changes, takes the acknowledgements that have arrived and sends those that are owed.
RxLock QueuePair::flush_wire() { return record_->uses_wire.load() ? device().wire()->flush() : RxLock{}; }

void QueuePair::wait_for_peers() {
  wait_for_hazards(device().process(), home_->tables(), HazardFilter::to_queue(shm::QueueId::of_qp(index())));
}

void QueuePair::reset(bool exists) {
  const bool had_failed = state() == IBV_QPS_ERR;
  update_status(record_->status, [exists](shm::StateWord& status) {
    status = {.flags = exists ? shm::StateWord::kExists : std::uint8_t{0}, .epoch = status.epoch + 1};
  });
  wait_for_peers();

  const std::scoped_lock sending{sender_.lock()};
  sender_.stop_waiting();
  sender_.set_link(nullptr);
  if (srq_) {
    const std::scoped_lock completing{recv_cq_->lock()};
    recv_cq_->drain();
    flush_unfinished_srq_request();
  }
  const std::scoped_lock receiving{receive_lock_};
  const auto is_mine = [this](const Completion& entry) { return entry.wc.qp_num == number(); };
  if (recv_cq_) recv_cq_->lock_and_drain();
  if (send_cq_ && sender_.queue().may_have_completions()) send_cq_->purge(is_mine);
  if (srq_ || (receive_queue_ && receive_queue_->has_completions())) recv_cq_->purge(is_mine);
  if (watcher() != nullptr) watcher()->on_reset(*this, had_failed);
  sender_.clear();
  if (receive_queue_ && exists) receive_queue_->clear();
  record_->clear_connection();

  is_draining_ = has_flushed_srq_ = has_seen_first_packet_ = has_refused_datagram_ = false;
}

void QueuePair::query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr) {
  flush_wire();
  if (recv_cq_ && type() == IBV_QPT_UD) recv_cq_->lock_and_drain();  // A datagram that has arrived may fail the QP.
  const std::scoped_lock modifying{modify_mutex_};
  serve_requests();
  const std::scoped_lock sending{sender_.lock()};
  attr = record_->attr;
  attr.qp_state = attr.cur_qp_state = state();
  attr.cap = cap_;
  attr.sq_psn = sender_.context().next_psn;
  attr.rq_psn = record_->expected_psn.load();
  attr.sq_draining = is_draining_ ? 1 : 0;
  attr.path_mig_state = sender_.migration_state();
  if (type() == IBV_QPT_UD) attr.path_mtu = mtu_code(device().port().mtu());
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
