#include "device/queue_pair.hpp"

#include "device/context.hpp"
#include "report/names.hpp"

namespace verbena::device {
namespace {

constexpr std::uint32_t kKnownFields =
    IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

std::uint32_t create_flags_of(const ibv_qp_init_attr_ex& attr) {
  return (attr.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 ? attr.create_flags : 0;
}

Status check_create_flags(ibv_qp_type type, std::uint32_t flags) {
  constexpr std::uint32_t kOfOtherDevices = IBV_QP_CREATE_SOURCE_QPN | IBV_QP_CREATE_PCI_WRITE_END_PADDING;
  const std::uint32_t lacking = flags & ~(type == IBV_QPT_UD ? std::uint32_t{IBV_QP_CREATE_BLOCK_SELF_MCAST_LB} : 0);
  if (lacking == 0) return {};
  const bool is_valid = type == IBV_QPT_UD && (lacking & ~kOfOtherDevices) == 0;
  return Error{is_valid ? EOPNOTSUPP : EINVAL, "a QP of type {} does not take create_flags {x}", name_of(type), lacking}
      .as_answer();
}

Status check_supported(const ibv_qp_init_attr_ex& attr, const config::Limits& limits) {
  const auto type = number_in(attr.qp_type);
  if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD && type != IBV_QPT_XRC_SEND &&
      type != IBV_QPT_XRC_RECV) {
    const bool exists = type == IBV_QPT_RAW_PACKET || type == IBV_QPT_DRIVER;
    return Error{exists ? EOPNOTSUPP : EINVAL, "the device has no QPs of type {}, only RC, UC, UD and XRC", type};
  }
  if ((attr.comp_mask & ~kKnownFields) != 0) {
    return Error{EOPNOTSUPP, "comp_mask {x} asks for segmentation offload, RSS or something unknown", attr.comp_mask};
  }
  if (type == IBV_QPT_XRC_SEND && !limits.has(IBV_DEVICE_XRC))
    return Error{EOPNOTSUPP, "the device's device_cap_flags show no XRC"};
  return check_create_flags(attr.qp_type, create_flags_of(attr));
}

Status check_capacities(const ibv_qp_cap& cap, const config::Limits& limits) {
  const std::array<std::tuple<const char*, std::uint32_t, std::uint64_t>, 5> asked{{
      {"max_send_wr", cap.max_send_wr, limits.max_qp_wr},
      {"max_recv_wr", cap.max_recv_wr, limits.max_qp_wr},
      {"max_send_sge", cap.max_send_sge, limits.max_sge},
      {"max_recv_sge", cap.max_recv_sge, limits.max_sge},
      {"max_inline_data", cap.max_inline_data, limits.max_inline_data},
  }};
  for (const auto& [field, value, limit] : asked) {
    if (value > limit) {
      // Verbs have no way to ask for the inline limit, so libraries search for it.
      return Error{EINVAL, "{} {} exceeds the device's limit of {}; ask for less", field, value, limit}.as_answer();
    }
  }
  return {};
}

}  // namespace

QueuePair::QueuePair(Context& owner) : ibv_qp_ex{}, Object(owner, ObjectKind::queue_pair) {
  qp_base.context = owner.handle();
  qp_base.handle = serial();
}

Status QueuePair::open(ibv_qp_init_attr_ex& attr) {
  VERBENA_TRY(check_supported(attr, device().limits()));
  qp_base.qp_type = attr.qp_type;
  qp_base.qp_context = attr.qp_context;
  requester_.blocks_own_multicast = create_flags_of(attr) != 0;
  VERBENA_TRY(take_resources(attr));
  VERBENA_TRY(make_queues(attr));

  const auto registries = device().lock_registries();
  device().xrc_targets().collect(device());
  auto reserved = device().qps().reserve();
  if (!reserved) {
    device().xrc_targets().collect(device(), shm::kMaxQp);
    reserved = device().qps().reserve();
  }
  if (!reserved) return Error{ENOMEM, "the process already has max_qp = {} QPs", shm::kMaxQp};
  VERBENA_TRY(device().qps().map_record(device().view().qps(), *reserved));
  home_ = device().shared_view();
  requester_.number = qp_base.qp_num = device().number_of(*reserved);
  requester_.record = record_ = &device().view().qps()[index()];
  fill_record();
  device().qps().insert(index(), *this);
  if (type() == IBV_QPT_XRC_RECV) {
    device().xrc_targets().note_created(index());
    device().xrc_targets().hold(device(), *record_);
  }
  update_status(record_->status, [this](shm::QueueStatus& status) {
    status = {.flags = shm::QueueStatus::kExists, .epoch = device().epoch_for_new_qp()};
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
    VERBENA_TRY(send_queue_.open(*pd_, type(), cap_, signals_all_));
    may_be_doomed_ = device().session().settings().failed_request.has_value();
    if (may_be_doomed_ || watcher() != nullptr || device().limits().max_msg_sz < kLongTransfer)
      send_queue_.forbid_at_once();
  }
  if (has_receive_queue) {
    VERBENA_TRY_LET(queue, ReceiveQueue::create(*pd_, cap_.max_recv_wr, cap_.max_recv_sge));
    receive_queue_ = std::move(queue);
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
  record_->severed.store(device().outages().is_down(owner().adapter()) ? shm::QpRecord::kPortIsDown : 0);
  record_->clear_connection();
  requester_.domain = {&device().view().keys(), record_->pd, serial()};
}

Status QueuePair::open(const ibv_qp_open_attr& attr) {
  constexpr std::uint32_t kRequired = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  if ((attr.comp_mask & ~std::uint32_t{IBV_QP_OPEN_ATTR_CONTEXT}) != kRequired || attr.qp_type != IBV_QPT_XRC_RECV) {
    return Error{EINVAL, "only an XRC_RECV QP can be opened, by its number and its XRC domain"};
  }
  VERBENA_TRY(take(xrc_domain_, owner(), static_cast<XrcDomain*>(attr.xrcd), "xrcd"));
  const Error not_found{EINVAL, "the XRC domain has no target QP {x}", attr.qp_num};
  auto home = device().transport().view_of(shm::slot_of_number(attr.qp_num));
  if (!home) return home.error().code() == ESRCH ? not_found : home.error();
  home_ = std::move(*home);
  requester_.number = qp_base.qp_num = attr.qp_num & kMask24;
  VERBENA_TRY_LET(record, home_->qps().map(index()));
  requester_.record = record_ = record;
  qp_base.qp_type = IBV_QPT_XRC_RECV;
  qp_base.qp_context = attr.qp_context;

  const auto registries = device().lock_registries();
  if (!record_->status.load().exists() || record_->xrc_domain != xrc_domain_->id()) return not_found;
  device().xrc_targets().hold(device(), *record_);
  qp_base.state = IBV_QPS_UNKNOWN;  // Until it is queried.
  return {};
}

Status QueuePair::check_unused() const {
  if (type() == IBV_QPT_UD && device().multicast_groups().is_attached(number())) {
    return Error{EBUSY, "QP {x} is still attached to a multicast group", number()};
  }
  return {};
}

void QueuePair::withdraw() {
  if (type() == IBV_QPT_UD) device().multicast_groups().detach_from_all(number());
  settle_wire();
  if (type() != IBV_QPT_XRC_RECV) reset(false);
  device().wake(record_->waiter);
  const auto registries = device().lock_registries();
  if (device().qps().find(index()) == this) device().qps().erase(index());
  if (type() == IBV_QPT_XRC_RECV) {
    device().xrc_targets().let_go(device(), *record_, number());
  } else {
    record_->counters.move_to(device().tables().of_destroyed_qps);
    device().release_qp(index());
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
  device().wake(record_->waiter);
  if (now == IBV_QPS_ERR) [[unlikely]] {
    const std::scoped_lock sending{send_lock_};
    advance();
  }
  if (!posted) return posted.error();
  return {};
}

// False while a peer that began before the QP failed may still complete a receive.
bool QueuePair::flush_receives(std::uint32_t& flushed) {
  if (!recv_cq_) return true;
  if (is_visited(device().tables(), VisitFilter::to_queue(shm::QueueId::of_qp(index())))) return false;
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
  if ((notices & shm::kNoticeRkeyToVet) != 0) {
    const std::uint32_t rkey = record_->rkey_to_vet.load();
    const std::uint64_t address = record_->address_to_vet.load();
    record_->vetted.store({rkey, watcher()->vet_remote_use(rkey, {address, address + record_->length_to_vet.load()})});
  }
  if ((notices & shm::kNoticeMigrate) != 0) raise(IBV_EVENT_PATH_MIG);
  if ((notices & shm::kNoticeFatal) != 0) raise(IBV_EVENT_QP_FATAL);
  if ((notices & (shm::kNoticeAccessError | shm::kNoticeRequestError)) == 0) return;
  const bool is_access = (notices & shm::kNoticeAccessError) != 0;
  if (!record_->uses_wire.load()) {  // On a wire the responder has said why.
    report(Error{0, "QP {x} failed with {}", number(), is_access ? "IBV_EVENT_QP_ACCESS_ERR" : "IBV_EVENT_QP_REQ_ERR"},
           Error{0, "it refused a request from QP {x}, whose process has printed why", record_->attr.dest_qp_num});
  }
  raise(is_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

void QueuePair::attend() {
  const std::scoped_lock sending{send_lock_};
  if (record_->notices.load() != 0) announce_notices();
  advance();
}

void QueuePair::on_cq_error(const CompletionQueue& cq) {
  const shm::QueueStatus status = record_->status.load();
  if ((send_cq_.get() == &cq || recv_cq_.get() == &cq) && status.state != IBV_QPS_RESET) {
    home_->fail_qp(index(), status.epoch, shm::kNoticeFatal);
  }
}

void QueuePair::on_outages(shm::Outages outages) {
  const std::uint32_t adapter = owner().adapter();
  outages.is_down(adapter) ? record_->severed.fetch_or(shm::QpRecord::kPortIsDown)
                           : record_->severed.fetch_and(static_cast<std::uint8_t>(~shm::QpRecord::kPortIsDown));
  on_addresses_changed();
  if (outages.is_removed(adapter)) home_->fail_qp(index(), record_->status.load().epoch, 0);
}

void QueuePair::on_addresses_changed() {
  update_status(record_->status, [](shm::QueueStatus&) {});  // Links check their routes again.
}

}  // namespace verbena::device
