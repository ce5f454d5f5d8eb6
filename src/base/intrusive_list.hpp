// A queue of objects that carry their own links, so that joining and leaving take constant time and allocate nothing.
// An object leaves its list before either is destroyed.
#pragma once

#include <cstddef>

#include "base/immovable.hpp"

namespace verbena {

template <class T>
class IntrusiveList {
 public:
  // An object has one hook for each list that it may be in.
  class Hook : Immovable {
   public:
    explicit Hook(T& owner) : owner_(&owner) {}

    bool is_linked() const { return is_linked_; }

   private:
    friend IntrusiveList;
    T* owner_;
    Hook* previous_ = nullptr;
    Hook* next_ = nullptr;
    bool is_linked_ = false;
  };

  bool empty() const { return first_ == nullptr; }
  std::size_t size() const { return size_; }
  T& front() const { return *first_->owner_; }

  // An object that is already in the list keeps its place.
  void push_back(Hook& hook) {
    if (hook.is_linked_) return;
    hook.is_linked_ = true;
    hook.previous_ = last_;
    hook.next_ = nullptr;
    (last_ != nullptr ? last_->next_ : first_) = &hook;
    last_ = &hook;
    ++size_;
  }

  // Does nothing to an object that is not in the list.
  void remove(Hook& hook) {
    if (!hook.is_linked_) return;
    hook.is_linked_ = false;
    (hook.previous_ != nullptr ? hook.previous_->next_ : first_) = hook.next_;
    (hook.next_ != nullptr ? hook.next_->previous_ : last_) = hook.previous_;
    --size_;
  }

  T& pop_front() {
    T& owner = front();
    remove(*first_);
    return owner;
  }

 private:
  Hook* first_ = nullptr;
  Hook* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace verbena
