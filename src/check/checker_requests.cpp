#include "check/checker.hpp"
#include "device/connection_rules.hpp"

namespace verbena::check {
namespace {

using Stage = Request::Stage;

constexpr std::uint64_t kLongestWindow = std::uint64_t{2} << 30;

// Mostly about what a network takes, and now and then what a busy one does.
os::Duration draw_delay(std::minstd_rand& random) {
  const unsigned most = random() % 32 == 0 ? 2000 : 100;
  return std::chrono::microseconds{5 + random() % most};
}

// Of a failed completion only wr_id, status, qp_num and vendor_err are defined.
void garble(ibv_wc& wc, std::minstd_rand& random) {
  wc.opcode = static_cast<ibv_wc_opcode>(random() % 0x100 | 0x40);  // None has that bit.
  for (std::uint32_t* field : {&wc.byte_len, &wc.invalidated_rkey, &wc.src_qp, &wc.wc_flags}) *field = random();
  wc.pkey_index = wc.slid = random();
  wc.sl = wc.dlid_path_bits = random();
}

const ibv_recv_wr& aimed_at_shadow(const ibv_recv_wr& wr, const Request& receive) {
  thread_local ibv_recv_wr substitute;
  thread_local std::array<ibv_sge, device::kMaxSge> list;
  substitute = {.wr_id = wr.wr_id, .sg_list = list.data()};
  auto address = reinterpret_cast<std::uint64_t>(receive.shadow.get());
  for (const Piece& piece : receive.pieces) {
    const auto length = static_cast<std::uint32_t>(piece.range.size());
    list[substitute.num_sge++] = {std::exchange(address, address + length), length, piece.region->shadow_key};
  }
  return substitute;
}

// The mark under which the completion's request is kept.
std::uint32_t take_mark(Queue& queue, const device::Completion& entry) {
  return queue.kind == Queue::Kind::receive ? ++queue.finished : entry.mark;
}

}  // namespace

void Checker::accuse(Request& request, const char* what, const Error& reason) {
  if (std::exchange(request.has_finding, true)) return;
  const Queue& queue = *request.queue;
  findings_.add(Error{0, "{} (wr_id {}, {} {x}) {}", request.name, request.wr_id, queue.is_srq() ? "SRQ" : "QP",
                      queue.number, what},
                reason, request.stack);
}

// A reply can tell the program that a request is done before its completion does.
bool Checker::may_know_of_end(const Request& request) const {
  return request.stage >= Stage::started && news_ != request.news_at_start;
}

void Checker::inspect(Request& request) {
  if (request.has_finding || may_know_of_end(request)) return;
  if (const Piece* lost = Guards::lost_piece(request)) {
    accuse(request, "had its memory unmapped while it was outstanding",
           Error{0, "its {} bytes at {x} are gone; keep them until the completion has been polled", lost->range.size(),
                 lost->range.begin});
  } else if (const auto changed = Guards::find_change(request); changed && request.kind == Request::Kind::send) {
    accuse(request, "had its buffer changed before its completion",
           Error{0, "the device may read its {} bytes at {x} until then; poll first, or use IBV_SEND_INLINE",
                 request.length(), *changed});
  } else if (changed) {
    accuse(request, "had its buffer written to before its completion",
           Error{0, "the memory at {x} is the device's until then; poll first, or post it afterwards", *changed});
  }
}

void Checker::admit(Request& request) {
  if (const Piece* lost = Guards::lost_piece(request)) {
    accuse(
        request, "uses a key after its memory was unmapped",
        Error{0,
              "an adapter would reach the old pages of lkey {x}, not what is at {x} now; deregister before unmapping",
              lost->region->lkey, lost->range.begin});
  }
  guards_.on_posted(request);
  if (request.queue->cq != nullptr && request.is_signalled) request.queue->cq->add_outstanding();
}

void Checker::retire(Queue& queue, std::uint32_t mark) {
  Request* request = queue.find(mark);
  if (request == nullptr) return;
  guards_.forget(*request);
  datagrams_.erase({request->address_handle, request});
  if (queue.cq != nullptr && request->is_signalled) queue.cq->remove_outstanding();
  queue.requests.erase(mark);
}

void Checker::before_inlining(os::AddressRange data) {
  const std::scoped_lock lock{mutex_};
  guards_.lift_from_destinations(data);
}

void Checker::on_send_posted(const device::WorkQueue& key, const device::SendRequest& posted) {
  const os::CallStack stack = os::CallStack::capture();
  const std::scoped_lock lock{mutex_};
  Queue& queue = queues_.at(&key);
  const bool reads = posted.operation->returns_data();
  const bool is_signalled = static_cast<const device::SendQueue&>(key).is_signalled(posted.flags);
  Request& request = queue.requests[++queue.posted];
  request = {reads ? Request::Kind::read : Request::Kind::send,
             posted.operation->name,
             posted.wr_id,
             &queue,
             stack,
             regions_.pieces_of(posted.gather_list(), queue.pd, reads ? IBV_ACCESS_LOCAL_WRITE : 0),
             is_signalled};
  if (!is_signalled) queue.cq->on_unsignalled(key);
  if ((*queue.qps.begin())->type() == IBV_QPT_UD) {
    request.address_handle = posted.datagram.address_handle;
    datagrams_.emplace(request.address_handle, &request);
  }
  if (posted.operation->kind == device::Operation::Kind::bind && posted.bind.length > kLongestWindow) {
    findings_.warn(Error{0, "binding a window to {} bytes will fail with an adapter", posted.bind.length},
                   Error{0, "a ConnectX gives EOPNOTSUPP beyond 2 GiB"}, stack);
  }
  admit(request);
  request.due = os::Clock::now() + draw_delay(queue.random);
}

device::Verdict Checker::before_attempt(const device::WorkQueue& key, std::uint32_t in_flight) {
  const std::scoped_lock lock{mutex_};
  Queue& queue = queues_.at(&key);
  Request* request = queue.find(queue.finished + 1 + in_flight);
  if (request == nullptr) return device::Verdict::done();
  if (os::Clock::now() < request->due) return device::Verdict::waiting("it is not due yet");
  if (request->stage == Stage::held) {
    inspect(*request);
    if (request->kind == Request::Kind::read) guards_.on_read_started(*request);
    request->stage = Stage::started;
    request->news_at_start = news_;
  }
  // The device does not know of what a raw system call has unmapped, and its copy would crash.
  for (const Piece& piece : request->pieces) {
    if (!piece.region->is_registered || piece.region->is_seen_unmapped(piece.range) ||
        os::is_mapped(piece.range.begin, piece.range.size()))
      continue;
    const device::Buffer buffer{piece.range.begin, static_cast<std::uint32_t>(piece.range.size()), piece.region->lkey};
    return device::unreachable_memory(device::faults::kLocalProtection, buffer, request->kind == Request::Kind::read);
  }
  return device::Verdict::done();
}

void Checker::on_not_ready(const device::WorkQueue& key, std::uint8_t rnr_timer) {
  const std::scoped_lock lock{mutex_};
  Queue& queue = queues_.at(&key);
  if (Request* request = queue.find(queue.finished + 1)) request->due = os::Clock::now() + device::rnr_delay(rnr_timer);
}

void Checker::on_send_finished(const device::WorkQueue& key, bool succeeded) {
  const std::scoped_lock lock{mutex_};
  Queue& queue = queues_.at(&key);
  Request* request = queue.find(++queue.finished);
  if (request == nullptr) return;
  if (succeeded && !request->is_signalled) inspect(*request);
  if (!succeeded || !request->is_signalled) return retire(queue, queue.finished);
  request->stage = Stage::finished;
  if (request->kind == Request::Kind::read) guards_.on_read_finished(*request);
}

// Peers use the memory behind an XRC SRQ without this process being asked, so its buffers cannot be borrowed.
bool Checker::give_shadow(Request& receive) {
  const auto has_key = [this](const Piece& piece) {
    return !piece.region->is_seen_unmapped(piece.range) && regions_.shadow_key_of(*piece.region) != 0;
  };
  if (receive.queue->kind == Queue::Kind::xrc || receive.pieces.empty() ||
      !std::ranges::all_of(receive.pieces, has_key))
    return false;
  receive.shadow.reset(new (std::nothrow) std::byte[receive.length()]);
  if (!receive.shadow) return false;
  // A datagram without a GRH leaves these bytes as they are.
  std::fill_n(receive.shadow.get(), std::min<std::uint64_t>(receive.length(), device::kGrhSize), std::byte{});
  return true;
}

const ibv_recv_wr& Checker::on_receive_posted(const device::WorkQueue& key, const ibv_recv_wr& wr, std::uint32_t mark) {
  const os::CallStack stack = os::CallStack::capture();
  const std::scoped_lock lock{mutex_};
  Queue& queue = queues_.at(&key);
  const std::span list{wr.sg_list, static_cast<std::size_t>(wr.num_sge)};
  Request made{Request::Kind::receive,
               "receive",
               wr.wr_id,
               &queue,
               stack,
               regions_.pieces_of(list, queue.pd, IBV_ACCESS_LOCAL_WRITE)};
  const bool has_shadow = give_shadow(made);
  Request& request = queue.requests[queue.is_srq() ? mark : ++queue.posted] = std::move(made);
  admit(request);
  return has_shadow ? aimed_at_shadow(wr, request) : wr;
}

void Checker::on_polled(device::Completion& entry) {
  const std::scoped_lock lock{mutex_};
  Queue& queue = queues_.at(entry.queue);
  const std::uint32_t mark = take_mark(queue, entry);
  ibv_wc& wc = entry.wc;
  if (wc.status != IBV_WC_SUCCESS) {
    garble(wc, queue.random);
  } else if (Request* request = queue.find(mark)) {
    inspect(*request);
    if (request->kind == Request::Kind::send) wc.byte_len = queue.random();  // Only data that comes in has a length.
    if (wc.opcode == IBV_WC_RECV) guards_.deliver(*request, wc.byte_len);
    if (request->kind == Request::Kind::receive) ++news_;
  }
  retire(queue, mark);
}

void Checker::on_purged(const device::Completion& entry) {
  const std::scoped_lock lock{mutex_};
  Queue& queue = queues_.at(entry.queue);
  retire(queue, take_mark(queue, entry));
}

}  // namespace verbena::check
