#pragma once

#include <cstdint>
#include <map>
#include <memory>

namespace verbena::check {

// Tells a mapping from a later one at the same address. The mark is a memory lock on one page: it changes nothing for
// the program, a new mapping lacks it, and one system call reads it.
class MappingMarks {
 public:
  class Mark {
   public:
    Mark(MappingMarks& owner, std::uint64_t page) : owner_(owner), page_(page) {}
    ~Mark();
    Mark(const Mark&) = delete;
    Mark& operator=(const Mark&) = delete;

    bool is_lost();

   private:
    MappingMarks& owner_;
    std::uint64_t page_;
    bool is_lost_ = false;
  };

  // Null if the program has locked that page itself, or RLIMIT_MEMLOCK is used up.
  std::shared_ptr<Mark> mark(std::uint64_t address);

 private:
  std::map<std::uint64_t, std::weak_ptr<Mark>> by_page_;  // Those that have not been found lost.
};

}  // namespace verbena::check
