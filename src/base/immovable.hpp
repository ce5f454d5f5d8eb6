// The base of a class that can be neither copied nor moved: a guard for a scope, or an object that others point to.
#pragma once

namespace verbena {

struct Immovable {
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
};

}  // namespace verbena
