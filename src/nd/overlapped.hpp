#pragma once

#include <list>
#include <unordered_map>

#include "nd/boundary.hpp"

namespace verbena::nd {

class OverlappedList;

// An adapter's overlapped requests. One that returns ND_PENDING is here from then on, first as pending and then as
// uncollected. Only moving from the one to the other writes its outcome, so that happens once. The adapter's lock
// guards this and every list.
class OverlappedTable {
 public:
  bool has_pending() const { return entries_.size() > uncollected_; }
  bool has_uncollected() const { return uncollected_ != 0; }
  // Whether anything has completed since the last call.
  bool take_new_completions() { return std::exchange(has_new_completions_, false); }

  bool is_pending(OVERLAPPED& overlapped) const;
  // Forgets a request that is complete, because the program has its outcome or starts another with it.
  Status collect(OVERLAPPED& overlapped);
  void complete_all(HRESULT status);

 private:
  friend OverlappedList;
  struct Entry {
    OverlappedList* list;
    std::list<OVERLAPPED*>::iterator position;
    bool is_pending = true;
  };

  std::unordered_map<OVERLAPPED*, Entry> entries_;
  std::size_t uncollected_ = 0;
  bool has_new_completions_ = false;
};

// The requests that wait for one thing. Its owner calls close() before it goes.
class OverlappedList {
 public:
  explicit OverlappedList(OverlappedTable& table) : table_(table) {}

  // Gives ND_PENDING.
  Result<HRESULT> add(OVERLAPPED& overlapped);
  void complete(HRESULT status);
  // Cancels what is pending. Nobody need collect it: the object to ask is gone.
  void close();

 private:
  friend OverlappedTable;

  OverlappedTable& table_;
  std::list<OVERLAPPED*> pending_;
  std::list<OVERLAPPED*> uncollected_;
};

}  // namespace verbena::nd
