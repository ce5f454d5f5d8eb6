#include "linux/sockets/interest.hpp"

#include "linux/sockets/epoll_set.hpp"
#include "linux/stream/polling.hpp"

namespace verbena::sockets {

Interest::~Interest() {
  if (is_taken_) set.remove_taken(*this);
}

// The kernel does not say whether a one-shot has fired, so that stays where it is until the program arms it again.
void Interest::on_attach() {
  if ((event_.events & EPOLLONESHOT) == 0) take_from_kernel();
}

bool Interest::take() {
  is_taken_ = set.add_taken();
  if (is_taken_) set.queue(*this);
  return is_taken_;
}

bool Interest::take_from_kernel() {
  if (!take()) return false;
  if (set.control_kernel(EPOLL_CTL_DEL, fd_, nullptr) != 0) is_armed_ = false;  // A forked twin has taken it out.
  return true;
}

void Interest::on_detach() {
  if (!std::exchange(is_taken_, false)) return;
  epoll_event event{.events = is_armed_ ? event_.events : EPOLLONESHOT, .data = event_.data};
  set.control_kernel(EPOLL_CTL_ADD, fd_, &event);
  set.remove_taken(*this);
}

void Interest::on_events(short events) {
  const auto news = static_cast<std::uint16_t>(stream::with_synonyms(events));
  if (is_taken_ && is_armed_ && (news & (event_.events | EPOLLERR | EPOLLHUP)) != 0) set.queue(*this);
}

void Interest::change(const epoll_event& event) {
  event_ = event;
  is_armed_ = true;
  if (is_taken_) set.queue(*this);
}

std::uint32_t Interest::ready_events() {
  if (!is_armed_ || connection_.stream->is_leaving()) return 0;
  return static_cast<std::uint16_t>(stream::events_for(connection_, static_cast<short>(event_.events)));
}

bool Interest::note_reported() {
  if ((event_.events & EPOLLONESHOT) != 0) is_armed_ = false;
  return (event_.events & (EPOLLONESHOT | EPOLLET)) == 0;
}

void InterestQueue::push_back(Interest& interest) {
  if (std::exchange(interest.is_queued_, true)) return;
  interest.previous_ = last_;
  interest.next_ = nullptr;
  (last_ != nullptr ? last_->next_ : first_) = &interest;
  last_ = &interest;
  ++size_;
}

void InterestQueue::remove(Interest& interest) {
  if (!std::exchange(interest.is_queued_, false)) return;
  (interest.previous_ != nullptr ? interest.previous_->next_ : first_) = interest.next_;
  (interest.next_ != nullptr ? interest.next_->previous_ : last_) = interest.previous_;
  --size_;
}

}  // namespace verbena::sockets
