// Puts errno back as it was, for work that the program must not notice.
#pragma once

#include <cerrno>

#include "base/immovable.hpp"

namespace verbena {

class SavedErrno : Immovable {
 public:
  ~SavedErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace verbena
