#include "linux/stream/link_resources.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "linux/stream/link.hpp"
#include "os/cancellation.hpp"
#include "os/linux/descriptors.hpp"
#include "os/shared_file.hpp"

namespace verbena::stream {
namespace {

constexpr int kCompletionsOfALink = kReceiveDepth + LinkResources::kSendDepth;
constexpr int kLinksAtFirst = 4;

}  // namespace

Status LinkResources::open(ibv_context* context) {
  scheduled_.reserve(kMaxLinks);
  // In a memfd, which peers on this host can map. Private pages cannot safely be shared once there are threads.
  VERBENA_TRY_LET(rings, os::make_fd("memfd_create", memfd_create, shm::kSocketFileName, MFD_CLOEXEC));
  VERBENA_TRY(checked("ftruncate", ftruncate(rings.get(), static_cast<off_t>(kMaxLinks * shm::socket_slot_size()))));
  rings_ = std::move(rings);
  VERBENA_TRY(checked("ibv_alloc_pd", pd_ = ibv_alloc_pd(context)));
  VERBENA_TRY(checked("ibv_create_comp_channel", channel_ = ibv_create_comp_channel(context)));
  VERBENA_TRY(checked("fcntl", fcntl(channel_->fd, F_SETFL, O_NONBLOCK)));
  return checked("ibv_create_cq",
                 cq_ = ibv_create_cq(context, kLinksAtFirst * kCompletionsOfALink, nullptr, channel_, 0));
}

Result<LinkResources::Slot> LinkResources::add(Link& link) {
  if (count_ == kMaxLinks) return Error{ENOBUFS, "the process has {} links already", kMaxLinks};
  if (static_cast<int>(count_ + 1) * kCompletionsOfALink > cq_->cqe) {
    VERBENA_TRY(checked("ibv_resize_cq", ibv_resize_cq(cq_, 2 * cq_->cqe)));
  }
  const auto index = static_cast<std::uint32_t>(std::ranges::find(links_, nullptr) - links_.begin());
  VERBENA_TRY_LET(memory, os::Mapping::shared(rings_.get(), index * shm::socket_slot_size(), shm::socket_slot_size()));
  links_[index] = &link;
  ++count_;
  return Slot{++additions_ * kMaxLinks + index, std::move(memory)};
}

void LinkResources::remove(std::uint32_t key) {
  const std::uint32_t index = key % kMaxLinks;
  poll();  // An adapter may keep the completions of a destroyed QP, and the CQ has no room to spare for them.
  std::erase(scheduled_, std::exchange(links_[index], nullptr));
  --count_;
  os::release_range(rings_.get(), index * shm::socket_slot_size(), shm::socket_slot_size());
}

void LinkResources::poll() {
  std::array<ibv_wc, 16> batch;
  for (int count = batch.size(); count == batch.size();) {
    count = ibv_poll_cq(cq_, batch.size(), batch.data());
    for (int i = 0; i < count; ++i) {
      const std::uint32_t key = batch[i].wr_id >> 32;
      if (Link* link = links_[key % kMaxLinks]; link != nullptr && link->key() == key) link->complete(batch[i]);
    }
    if (count < 0) [[unlikely]] {
      for (Link* link : links_) {
        if (link != nullptr) link->fail();
      }
    }
  }
}

void LinkResources::schedule(Link& link) {
  if (!std::exchange(link.is_scheduled, true)) scheduled_.push_back(&link);
}

Link* LinkResources::take_scheduled() {
  if (scheduled_.empty()) return nullptr;
  Link* link = scheduled_.back();
  scheduled_.pop_back();
  link->is_scheduled = false;
  return link;
}

void LinkResources::arm(bool solicited_only) { ibv_req_notify_cq(cq_, solicited_only ? 1 : 0); }

// One at a time: the channel stays readable if there are more.
void LinkResources::take_events() {
  const os::NoCancellation no_cancellation;
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_, &cq, &context) == 0) ibv_ack_cq_events(cq, 1);
}

// It leaves the CQ armed for any completion, which also serves any other thread that waits.
void LinkResources::sleep_unless(FunctionRef<bool()> is_done) {
  arm(false);
  poll();
  if (is_done()) return;
  pollfd channel{.fd = channel_fd(), .events = POLLIN};
  if (tcp::poll_kernel({&channel, 1}, {.tv_nsec = 1'000'000}) == 1) take_events();
  arm(false);
  poll();
}

void LinkResources::close() {
  if (cq_ != nullptr) ibv_destroy_cq(cq_);
  if (channel_ != nullptr) ibv_destroy_comp_channel(channel_);
  if (pd_ != nullptr) ibv_dealloc_pd(pd_);
}

void LinkResources::close_in_child() {
  rings_.reset();
  os::Fd{channel_->fd}.reset();
}

}  // namespace verbena::stream
