#include "check/checker.hpp"

#include "base/lock_rank.hpp"
#include "check/buffer_guards.hpp"
#include "check/leaks.hpp"
#include "check/queues.hpp"
#include "device/connection_rules.hpp"
#include "device/memory_region.hpp"
#include "device/watcher.hpp"

namespace verbena::check {
namespace {

using device::ObjectKind;
using device::QueuePair;
using Stage = Request::Stage;

constexpr std::uint64_t kLongestWindow = std::uint64_t{2} << 30;

// How long a request is held back: mostly the latency of a network, and now and then that of a congested one.
os::Duration draw_delay(std::minstd_rand& random) {
  const unsigned most = random() % 32 == 0 ? 2000 : 100;
  return std::chrono::microseconds{5 + random() % most};
}

// Of a failed completion only wr_id, status, qp_num and vendor_err are defined.
void scramble_undefined_fields(ibv_wc& wc, std::minstd_rand& random) {
  wc.opcode = static_cast<ibv_wc_opcode>(random() % 0x100 | 0x40);  // No valid opcode has that bit.
  for (std::uint32_t* field : {&wc.byte_len, &wc.invalidated_rkey, &wc.src_qp, &wc.wc_flags}) *field = random();
  wc.pkey_index = wc.slid = random();
  wc.sl = wc.dlid_path_bits = random();
}

const ibv_recv_wr& with_bounce_buffer(const ibv_recv_wr& wr, const Request& receive) {
  thread_local ibv_recv_wr substitute;
  thread_local std::array<ibv_sge, device::kMaxSge> list;
  substitute = {.wr_id = wr.wr_id, .sg_list = list.data()};
  auto address = reinterpret_cast<std::uint64_t>(receive.bounce_buffer.get());
  for (const Segment& segment : receive.segments) {
    const auto length = static_cast<std::uint32_t>(segment.range.size());
    list[substitute.num_sge++] = {std::exchange(address, address + length), length, segment.region->bounce_key};
  }
  return substitute;
}

// The key of the completion's request in Queue::requests.
std::uint32_t take_mark(Queue& queue, const device::Completion& entry) {
  return queue.kind == Queue::Kind::receive ? ++queue.finished : entry.mark;
}

// Follows each work request from its post to its completion. One lock covers all, and is taken after the device's.
class Checker final : public device::Watcher {
 public:
  Checker(device::Device& device, std::uint64_t seed) : regions_(device), queues_(seed) {}

  void on_made(device::Object& object) override {
    // The SRQ is queried before locking, because its own lock is ordered before the checker's.
    auto* srq =
        object.kind() == ObjectKind::shared_receive_queue ? static_cast<device::SharedReceiveQueue*>(&object) : nullptr;
    const std::uint32_t srq_depth = srq != nullptr ? srq->query().max_wr : 0;
    const std::scoped_lock lock{mutex_};
    leaks_.add(object);
    if (srq != nullptr) {
      queues_.add_queue(*srq, {srq->is_xrc() ? Queue::Kind::xrc : Queue::Kind::shared, srq->record().pd,
                               srq->device().process().number_of(srq->index()), srq_depth});
    } else if (object.kind() == ObjectKind::queue_pair) {
      queues_.add_qp(static_cast<const QueuePair&>(object));
    } else if (object.kind() == ObjectKind::completion_queue) {
      queues_.add_cq(static_cast<const device::CompletionQueue&>(object), findings_);
    }
  }

  void on_destroyed(const device::Object& object) override {
    const std::scoped_lock lock{mutex_};
    leaks_.remove(object);
    if (object.kind() == ObjectKind::queue_pair) {
      queues_.remove_qp(static_cast<const QueuePair&>(object));
    } else if (object.kind() == ObjectKind::address_handle) {
      remove_address_handle(object.serial());
    } else if (object.kind() == ObjectKind::completion_queue) {
      queues_.remove_cq(static_cast<const device::CompletionQueue&>(object));
    } else if (object.kind() == ObjectKind::shared_receive_queue) {
      const auto& srq = static_cast<const device::SharedReceiveQueue&>(object);
      if (!queues_.contains(srq)) return;  // Its creation has failed.
      clear(queues_.at(srq), false);
      queues_.remove_queue(srq);
    }
  }

  void on_reset(const QueuePair& qp, bool had_failed) override {
    const std::scoped_lock lock{mutex_};
    if (qp.qp_base.send_cq != nullptr) clear(queues_.at(qp.send_queue()), !had_failed);
    if (has_receive_queue(qp)) clear(queues_.at(qp.receive_queue()), !had_failed);
  }

  void on_closing(const device::Context& context) override {
    const std::scoped_lock lock{mutex_};
    leaks_.warn(findings_, &context);
  }

  // The lock may be held by a thread that exit() has interrupted.
  void before_exit() override {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    if (!lock) return;
    queues_.check_cq_sizes();
    leaks_.warn(findings_, nullptr);
  }

  void warn(MessageName name, const Error& subject, const Error& reason) override {
    const os::CallStack stack = os::CallStack::capture();
    const std::scoped_lock lock{mutex_};
    findings_.add(name, subject, reason, stack);
  }

  void on_registered(const device::MemoryRegion& region) override {
    const std::scoped_lock lock{mutex_};
    regions_.add(region.lkey);
  }

  void on_revoked(const device::MemoryRegion& revoked) override {
    std::unique_lock lock{mutex_};
    const std::shared_ptr<Region> region = regions_.remove(revoked.lkey);
    if (!region) return;
    if (const std::uint32_t key = region->bounce_key; key != 0) {
      lock.unlock();
      regions_.revoke_bounce_key(key);
      lock.lock();
    }
    for (Request* request : guards_.requests_in(region->range)) {
      if (std::ranges::count(request->segments, region, &Segment::region) == 0) continue;
      if (request->queue->is_live() && !may_be_known_complete(*request)) {
        check_buffers(*request);
        add_finding(
            "deregistered-in-use", *request, "had its memory deregistered while it was outstanding",
            Error{0, "lkey {x} is gone; first poll the completion, or destroy the QP or move it to ERR", region->lkey});
      }
      guards_.disarm(*request);
    }
    region->is_registered = false;
  }

  bool check_remote_use(std::uint32_t rkey, os::AddressRange memory) override {
    const std::scoped_lock lock{mutex_};
    ++peer_events_;
    Region* const region = regions_.find_by_rkey(rkey);
    if (region == nullptr) return true;
    if (!region->is_used_by_peers) {
      regions_.note_use_by_peer(*region);
      guards_.disarm_all(region->range);
    }
    if (!region->is_unmapped(memory)) return true;
    findings_.add(
        "stale-key", Error{0, "a peer used rkey {x} after its memory was unmapped", rkey},
        Error{0,
              "an adapter would reach the old pages of the {} bytes at {x}; deregister before unmapping. They "
              "were registered here:",
              region->range.size(), region->range.begin},
        region->stack);
    return false;
  }

  void on_stale_rkey(std::uint32_t qp_number, std::uint32_t rkey) override {
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.send_queue_of(qp_number);
    if (Request* request = queue.find(queue.finished + 1)) {
      add_finding(
          "stale-key", *request, "uses a key after its memory was unmapped",
          Error{0, "the target has unmapped the memory of rkey {x}; it must deregister first, and hand out a new key",
                rkey});
    }
  }

  void before_inlining(os::AddressRange data) override {
    const std::scoped_lock lock{mutex_};
    guards_.disarm_destinations(data);
  }

  void on_send_posted(const device::WorkQueue& key, const device::SendRequest& posted) override {
    const os::CallStack stack = os::CallStack::capture();
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(key);
    const bool reads = posted.operation->returns_data();
    const bool is_signalled = static_cast<const device::SendQueue&>(key).is_signalled(posted.flags);
    Request& request = queue.requests[++queue.posted];
    request = {reads ? Request::Kind::read : Request::Kind::send,
               posted.operation->name,
               posted.wr_id,
               &queue,
               stack,
               regions_.segments_of(posted.gather_list(), queue.pd, reads ? IBV_ACCESS_LOCAL_WRITE : 0),
               is_signalled};
    if (!is_signalled) queue.cq->on_unsignalled(key);
    if ((*queue.qps.begin())->type() == IBV_QPT_UD) {
      request.address_handle = posted.datagram.address_handle;
      datagrams_.emplace(request.address_handle, &request);
    }
    if (posted.operation->kind == device::Operation::Kind::bind && posted.bind.length > kLongestWindow) {
      findings_.add(MessageName{"not-portable"}.with("large-window"),
                    Error{0, "binding a window to {} bytes will fail with an adapter", posted.bind.length},
                    Error{0, "a ConnectX gives EOPNOTSUPP beyond 2 GiB"}, stack);
    }
    track(request);
    request.due = os::Clock::now() + draw_delay(queue.random);
  }

  device::Verdict before_attempt(const device::WorkQueue& key, std::uint32_t in_flight) override {
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(key);
    Request* request = queue.find(queue.finished + 1 + in_flight);
    if (request == nullptr) return device::Verdict::done();
    if (os::Clock::now() < request->due) return device::Verdict::waiting("it is not due yet");
    if (request->stage == Stage::held) {
      check_buffers(*request);
      if (request->kind == Request::Kind::read) guards_.on_read_started(*request);
      request->stage = Stage::started;
      request->peer_events_at_start = peer_events_;
    }
    // The device does not know of what a raw system call has unmapped, and its copy would crash.
    for (const Segment& segment : request->segments) {
      if (!segment.region->is_registered || segment.region->is_known_unmapped(segment.range) ||
          os::is_mapped(segment.range.begin, segment.range.size()))
        continue;
      const device::Buffer buffer{segment.range.begin, static_cast<std::uint32_t>(segment.range.size()),
                                  segment.region->lkey};
      return device::unreachable_memory(device::faults::kLocalProtection, buffer, request->kind == Request::Kind::read);
    }
    return device::Verdict::done();
  }

  void on_not_ready(const device::WorkQueue& key, std::uint8_t rnr_timer) override {
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(key);
    if (Request* request = queue.find(queue.finished + 1))
      request->due = os::Clock::now() + device::rnr_delay(rnr_timer);
  }

  void on_send_finished(const device::WorkQueue& key, bool succeeded) override {
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(key);
    Request* request = queue.find(++queue.finished);
    if (request == nullptr) return;
    if (succeeded && !request->is_signalled) check_buffers(*request);
    if (!succeeded || !request->is_signalled) return untrack(queue, queue.finished);
    request->stage = Stage::finished;
    if (request->kind == Request::Kind::read) guards_.on_read_finished(*request);
  }

  const ibv_recv_wr& on_receive_posted(const device::WorkQueue& key, const ibv_recv_wr& wr,
                                       std::uint32_t mark) override {
    const os::CallStack stack = os::CallStack::capture();
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(key);
    const std::span list{wr.sg_list, static_cast<std::size_t>(wr.num_sge)};
    Request made{Request::Kind::receive,
                 "receive",
                 wr.wr_id,
                 &queue,
                 stack,
                 regions_.segments_of(list, queue.pd, IBV_ACCESS_LOCAL_WRITE)};
    const bool is_bounced = add_bounce_buffer(made);
    Request& request = queue.requests[queue.is_srq() ? mark : ++queue.posted] = std::move(made);
    track(request);
    return is_bounced ? with_bounce_buffer(wr, request) : wr;
  }

  void on_polled(device::Completion& entry) override {
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(*entry.queue);
    const std::uint32_t mark = take_mark(queue, entry);
    ibv_wc& wc = entry.wc;
    if (wc.status != IBV_WC_SUCCESS) {
      scramble_undefined_fields(wc, queue.random);
    } else if (Request* request = queue.find(mark)) {
      check_buffers(*request);
      if (request->kind == Request::Kind::send) wc.byte_len = queue.random();  // It is undefined for a SEND or WRITE.
      if (wc.opcode == IBV_WC_RECV) guards_.deliver(*request, wc.byte_len);
      if (request->kind == Request::Kind::receive) ++peer_events_;
    }
    untrack(queue, mark);
  }

  void on_purged(const device::Completion& entry) override {
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(*entry.queue);
    untrack(queue, take_mark(queue, entry));
  }

 private:
  void add_finding(MessageName name, Request& request, const char* what, const Error& reason) {
    if (name.is_muted() || std::exchange(request.has_finding, true)) return;
    const Queue& queue = *request.queue;
    findings_.add(name,
                  Error{0, "{} (wr_id {}, {} {x}) {}", request.name, request.wr_id, queue.is_srq() ? "SRQ" : "QP",
                        queue.number, what},
                  reason, request.stack);
  }

  // A reply from the peer can tell the program that a request is done before its completion does. The program may then
  // reuse the buffers.
  bool may_be_known_complete(const Request& request) const {
    return request.stage >= Stage::started && peer_events_ != request.peer_events_at_start;
  }

  void check_buffers(Request& request) {
    if (request.has_finding || may_be_known_complete(request)) return;
    if (const Segment* unmapped = BufferGuards::first_unmapped(request)) {
      add_finding("unmapped-in-use", request, "had its memory unmapped while it was outstanding",
                  Error{0, "its {} bytes at {x} are gone; keep them until the completion has been polled",
                        unmapped->range.size(), unmapped->range.begin});
    } else if (const auto changed = BufferGuards::find_change(request);
               changed && request.kind == Request::Kind::send) {
      add_finding("send-buffer-changed", request, "had its buffer changed before its completion",
                  Error{0, "the device may read its {} bytes at {x} until then; poll first, or use IBV_SEND_INLINE",
                        request.length(), *changed});
    } else if (changed) {
      add_finding(
          "receive-buffer-changed", request, "had its buffer written to before its completion",
          Error{0, "the memory at {x} is the device's until then; poll first, or post it afterwards", *changed});
    }
  }

  void track(Request& request) {
    if (const Segment* unmapped = BufferGuards::first_unmapped(request)) {
      add_finding(
          "stale-key", request, "uses a key after its memory was unmapped",
          Error{0,
                "an adapter would reach the old pages of lkey {x}, not what is at {x} now; deregister before unmapping",
                unmapped->region->lkey, unmapped->range.begin});
    }
    guards_.on_posted(request);
    if (request.queue->cq != nullptr && request.is_signalled) request.queue->cq->add_outstanding();
  }

  void untrack(Queue& queue, std::uint32_t mark) {
    Request* request = queue.find(mark);
    if (request == nullptr) return;
    guards_.forget(*request);
    datagrams_.erase({request->address_handle, request});
    if (queue.cq != nullptr && request->is_signalled) queue.cq->remove_outstanding();
    queue.requests.erase(mark);
  }

  void clear(Queue& queue, bool is_live) {
    while (!queue.requests.empty()) {
      if (is_live) check_buffers(queue.requests.begin()->second);
      untrack(queue, queue.requests.begin()->first);
    }
    queue.posted = queue.finished = 0;
  }

  void remove_address_handle(std::uint32_t serial) {
    for (auto user = datagrams_.lower_bound({serial, nullptr}); user != datagrams_.end() && user->first == serial;
         ++user) {
      Request& request = *user->second;
      if (!request.queue->is_live() || may_be_known_complete(request)) continue;
      add_finding("ah-destroyed-in-use", request, "had its address handle destroyed while it was outstanding",
                  Error{0, "some adapters read the handle only when they send; first poll the completion"});
    }
  }

  // An XRC SRQ's receives get none, because peers fill their buffers without this process taking part.
  bool add_bounce_buffer(Request& receive) {
    const auto has_key = [this](const Segment& segment) {
      return !segment.region->is_known_unmapped(segment.range) && regions_.bounce_key_of(*segment.region) != 0;
    };
    if (receive.queue->kind == Queue::Kind::xrc || receive.segments.empty() ||
        !std::ranges::all_of(receive.segments, has_key))
      return false;
    receive.bounce_buffer.reset(new (std::nothrow) std::byte[receive.length()]);
    if (!receive.bounce_buffer) return false;
    // A datagram without a GRH leaves these bytes as they are.
    std::fill_n(receive.bounce_buffer.get(), std::min<std::uint64_t>(receive.length(), device::kGrhSize), std::byte{});
    return true;
  }

  Mutex<LockRank::checker> mutex_;
  Findings findings_;
  Leaks leaks_;
  Regions regions_;
  BufferGuards guards_{regions_};
  Queues queues_;
  std::set<std::pair<std::uint32_t, Request*>> datagrams_;  // By the serials of their address handles.
  std::uint64_t peer_events_ =
      0;  // Counts the messages that the program has received, and the accesses of peers to its memory.
};

}  // namespace

std::unique_ptr<device::Watcher> make_checker(device::Device& device, std::uint64_t seed) {
  return std::make_unique<Checker>(device, seed);
}

}  // namespace verbena::check
