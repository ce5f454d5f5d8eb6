#include "nd/window_table.hpp"

namespace verbena::nd {

Status WindowTable::allocate(Window& window, ibv_pd& pd) {
  Owned<ibv_mw> mw;
  VERBENA_TRY(own(mw, "ibv_alloc_mw", ibv_alloc_mw(&pd, IBV_MW_TYPE_2)));
  window.token_ = mw->rkey;
  window.mw_ = std::move(mw);
  return {};
}

Status WindowTable::open(Window& window, ibv_pd& pd) {
  sweep();
  return allocate(window, pd);
}

void WindowTable::detach(Window& window, Services& ended) {
  if (window.endpoint_ == nullptr) return;
  auto service = serving_.extract(key_of(std::exchange(window.endpoint_, nullptr), window.token_));
  window.mw_.reset();
  window.is_bound_ = false;
  Services& next = service.mapped().is_being_invalidated() ? lingering_ : ended;
  next.insert(std::move(service));
}

void WindowTable::close(Window& window) {
  Services ended;
  std::unique_lock lock{mutex_};
  detach(window, ended);
  lock.unlock();
  window.mw_.reset();
}

Result<WindowTable::Binding> WindowTable::bind(Window& window, const RequestRing& outbound, ibv_pd& pd) {
  const Endpoint* endpoint = &outbound.endpoint();
  sweep();
  Services ended;
  const std::scoped_lock lock{mutex_};
  if (window.is_bound_) return Error{ND_INVALID_DEVICE_REQUEST, "the window is still bound; invalidate it first"};
  if (window.endpoint_ != endpoint) detach(window, ended);
  if (!window.mw_) VERBENA_TRY(allocate(window, pd));
  serving_.insert_or_assign(key_of(endpoint, window.token_), Service{&window, window.mw_, &outbound});
  window.endpoint_ = endpoint;
  window.token_ = ibv_inc_rkey(window.token_);
  window.is_bound_ = true;
  return Binding{window.mw_, window.token_};
}

Result<std::uint32_t> WindowTable::invalidate(Window& window, const RequestRing& outbound) {
  const std::scoped_lock lock{mutex_};
  if (!window.is_bound_ || window.endpoint_ != &outbound.endpoint()) {
    return Error{ND_INVALIDATION_ERROR, "the window is not bound through this endpoint"};
  }
  serving_.at(key_of(window.endpoint_, window.token_)).invalidation = outbound.next();
  window.is_bound_ = false;
  return window.token_;
}

ND_RESULT* WindowTable::on_remote_invalidation(const Endpoint& endpoint, std::uint32_t token) {
  const std::scoped_lock lock{mutex_};
  const auto found = serving_.find(key_of(&endpoint, token));
  if (found == serving_.end()) return nullptr;
  Window& window = *found->second.window;
  if (window.token_ == token) window.is_bound_ = false;
  return window.invalidation_;
}

void WindowTable::revoke(const Endpoint& endpoint) {
  Services ended;
  const std::scoped_lock lock{mutex_};
  const auto first_in = [&](Services& services) {
    const auto first = services.lower_bound(key_of(&endpoint, 0));
    return first != services.end() && first->first.first == &endpoint ? &*first : nullptr;
  };
  while (const auto* service = first_in(serving_)) detach(*service->second.window, ended);
  while (const auto* service = first_in(lingering_)) ended.insert(lingering_.extract(service->first));
}

void WindowTable::sweep() {
  Services ended;
  const std::scoped_lock lock{mutex_};
  for (auto next = lingering_.begin(); next != lingering_.end();) {
    if (const auto service = next++; !service->second.is_being_invalidated()) ended.insert(lingering_.extract(service));
  }
}

}  // namespace verbena::nd
