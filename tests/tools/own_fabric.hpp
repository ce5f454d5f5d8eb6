// Two processes in a fabric that no other test has used, since an outage lasts as long as its fabric.
#pragma once

#include <cstdlib>

#include "support/tables.hpp"

namespace verbena::test {

class OwnFabric {
 public:
  explicit OwnFabric(const std::vector<std::string>& of_first = {}, const std::vector<std::string>& of_second = {})
      : first(in_fabric(of_first)), second(in_fabric(of_second)) {}

  std::vector<std::string> in_fabric(std::vector<std::string> environment = {}) const {
    environment.push_back("VERBENA_FABRIC=" + name);
    return environment;
  }
  Pair connect(const Options& options = {}) { return connected(options, &second, &first); }
  void fault(const std::string& arguments) const {
    must(std::system(("verbena fault " + arguments + " --fabric " + name).c_str()) == 0 ? 0 : EIO);
  }

  const std::string name = "inside-" + std::to_string(getpid()) + '-' + std::to_string(++count);
  Child first, second;

 private:
  static inline int count = 0;
};

}  // namespace verbena::test
